package debuginfo

import (
	"fmt"
	"strings"
)

// Kind is the class of a type.
type Kind uint8

// The kinds of type. Other is for functions, and whatever is not understood.
const (
	Other Kind = iota
	Void
	Integer // also a character, boolean or enumeration
	Float
	Pointer // also a reference
	Array
	Struct // also a union or class
)

// Type is a type, with its qualifiers and typedefs seen through.
type Type struct {
	// Name is for people, such as "pid_t" or "struct file".
	Name string
	Kind Kind
	// Size is in bytes. It is zero for an array without a length, and for a
	// structure that was only declared.
	Size   uint64
	Signed bool

	elem    func() (*Type, error)
	members func() ([]Member, error)
}

// Member is a field of a structure.
type Member struct {
	// Name is empty for an anonymous structure or union, and for a base class.
	Name string
	Type *Type
	// BitOffset counts from the start of the structure, in the order of bits
	// that goes with the byte order. Bits is zero, unless it is a bit field.
	BitOffset, Bits uint64
}

// maxNesting bounds chains of types, which in a damaged file may be circular.
const maxNesting = 64

func (t *Type) String() string {
	stars := ""
	for ; t.Name == "" && t.elem != nil && len(stars) < maxNesting; t = t.mustElem() {
		stars = map[Kind]string{Pointer: "*", Array: "[]"}[t.Kind] + stars
	}
	if t.Name == "" {
		return strings.TrimSpace("(unnamed) " + stars)
	}
	return strings.TrimSpace(t.Name + " " + stars)
}

func (t *Type) mustElem() *Type {
	if elem, err := t.Elem(); err == nil {
		return elem
	}
	return new(Type)
}

// Elem returns what a pointer points to, or what an array holds.
func (t *Type) Elem() (*Type, error) {
	if t.elem == nil {
		return nil, fmt.Errorf("%v is neither a pointer nor an array", t)
	}
	return t.elem()
}

// IsString reports whether t is a pointer to char or an array of char.
func (t *Type) IsString() bool {
	if t.elem == nil {
		return false
	}
	elem := t.mustElem()
	return elem.Kind == Integer && elem.Size == 1 && (elem.Name == "char" || elem.Name == "gchar")
}

// Members returns the fields of a structure.
func (t *Type) Members() ([]Member, error) {
	if t.members == nil {
		return nil, fmt.Errorf("%v is not a structure", t)
	}
	return t.members()
}

// Member returns a field, which may be inside anonymous members or base classes.
func (t *Type) Member(name string) (Member, error) {
	// Level by level, so that a class's own field hides that of its base.
	queue := []Member{{Type: t}}
	for n := 0; n < len(queue) && n < maxNesting*maxNesting; n++ {
		members, err := queue[n].Type.Members()
		if err != nil {
			return Member{}, err
		}
		for _, m := range members {
			m.BitOffset += queue[n].BitOffset
			if m.Name == name && name != "" {
				return m, nil
			} else if m.Name == "" && m.Type.Kind == Struct && len(queue) < maxNesting*maxNesting {
				queue = append(queue, m)
			}
		}
	}
	return Member{}, fmt.Errorf("field %s of %v: %w", name, t, ErrNotFound)
}

// fitsRegister reports whether t is passed in one integer register. With
// wrappers, so is a structure around one such value, as Linux's kuid_t is.
func (t *Type) fitsRegister(wrappers bool) bool {
	for n := 0; wrappers && t.Kind == Struct && n < maxNesting; n++ {
		members, _ := t.Members()
		if len(members) != 1 || members[0].Type.Size != t.Size {
			return false
		}
		t = members[0].Type
	}
	return (t.Kind == Integer || t.Kind == Pointer) && t.Size > 0 && t.Size <= 8
}

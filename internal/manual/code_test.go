package manual

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/ktext/ktext/internal/testenv"
)

// given is what a snippet may use without declaring it, besides our packages.
const given = `
import ("fmt"; "log"; "os"; "os/exec"; "testing")

var (
	code, function []byte
	tracer, toc    uint64
	size, pid      int
	text, plt, gap arch.Range
	regs           arch.Regs
	mine           arch.Backend
	p              *patch.Patcher
	file           *image.File
	space          target.Space
	module         target.Module
	session        *kprobes.Session
	show           func(*events.Event)
)
`

// library is our public packages, as compiled.
type library struct {
	types.Importer
	files    *token.FileSet
	packages map[string]*types.Package // by name
}

func loadLibrary(t *testing.T) library {
	list := exec.CommandContext(t.Context(), testenv.Tool(t, "go", "golang"), "list", "-export", "-deps",
		"-f", "{{.ImportPath}} {{.Export}}", "./arch/...", "./ftrace/...", "./kprobes/...", "./target/...")
	list.Dir = root
	compiled := map[string]string{}
	for line := range strings.Lines(testenv.Output(t, list)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[path] = file
	}
	l := library{files: token.NewFileSet(), packages: map[string]*types.Package{}}
	l.Importer = importer.ForCompiler(l.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for path := range compiled {
		if strings.Contains(path, "/ktext/") && !strings.Contains(path, "/internal/") {
			pkg, err := l.Import(path)
			if err != nil {
				t.Fatal(err)
			}
			l.packages[pkg.Name()] = pkg
		}
	}
	return l
}

// check returns the errors of some declarations or statements. What they
// leave unused is no error.
func (l library) check(snippet string) (errs []error) {
	source := "package manual\n"
	for _, pkg := range l.packages {
		source += `import "` + pkg.Path() + "\"\n"
	}
	source += given
	snippet = "\n//line snippet:1\n" + strings.ReplaceAll(snippet, "\n…\n", "\n\n")
	file, err := parser.ParseFile(l.files, "", source+snippet, 0)
	if err != nil {
		file, err = parser.ParseFile(l.files, "", source+"func _() {"+snippet+"}", 0)
	}
	if err != nil {
		return []error{err}
	}
	config := types.Config{Importer: l, Error: func(err error) {
		if text := err.Error(); !strings.Contains(text, "and not used") {
			errs = append(errs, err)
		}
	}}
	_, _ = config.Check("manual", l.files, []*ast.File{file}, nil) // errs has them all
	return errs
}

// stale reports whether owner is one of our packages or types, and yet has no such member.
func (l library) stale(owner, member string) bool {
	if pkg := l.packages[owner]; pkg != nil {
		return pkg.Scope().Lookup(member) == nil
	}
	ours := false
	for _, pkg := range l.packages {
		if typ, ok := pkg.Scope().Lookup(owner).(*types.TypeName); ok && typ.Exported() {
			if found, _, _ := types.LookupFieldOrMethod(typ.Type(), true, pkg, member); found != nil {
				return false
			}
			ours = true
		}
	}
	return ours
}

func TestGoCodeCompiles(t *testing.T) {
	l, qualified := loadLibrary(t), regexp.MustCompile(`(\w+)\.([A-Z]\w*)`)
	if len(l.check("patch.New(1)")) == 0 || !l.stale("patch", "Absent") || !l.stale("Patcher", "Absent") {
		t.Fatal("wrong code is accepted")
	}
	for _, p := range pages(t) {
		for _, block := range fenced.FindAllStringSubmatch(p.text, -1) {
			if block[1] != "go" || p.name() == "porting.md" {
				continue
			}
			if errs := l.check(block[2]); errs != nil {
				t.Errorf("%s: %v in\n%s", p.name(), errs, block[2])
			}
		}
		for _, span := range inline.FindAllString(p.prose(), -1) {
			for _, name := range qualified.FindAllStringSubmatch(span, -1) {
				if l.stale(name[1], name[2]) {
					t.Errorf("%s: there is no %s", p.name(), name[0])
				}
			}
		}
	}
}

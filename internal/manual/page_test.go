package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

var (
	fenced  = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	link    = regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notSlug = regexp.MustCompile(`[^\w -]`)
	inline  = regexp.MustCompile("`([^`\n]+)`")
)

// page is a file of Markdown.
type page struct{ path, text string }

func readPage(t *testing.T, path string) page {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return page{path, strings.ReplaceAll(string(text), "\r\n", "\n")}
}

// pages returns the whole manual.
func pages(t *testing.T) (all []page) {
	top, _ := filepath.Glob(root + "/*.md") // the patterns are well formed
	docs, _ := filepath.Glob(root + "/docs/*.md")
	if len(docs) == 0 {
		t.Fatal("there are no pages")
	}
	for _, path := range slices.Concat(top, docs) {
		all = append(all, readPage(t, path))
	}
	return all
}

func (p page) name() string { return filepath.Base(p.path) }

func (p page) prose() string { return fenced.ReplaceAllString(p.text, "") }

func (p page) hasAnchor(anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(p.prose(), -1), func(h []string) bool {
		return anchor == strings.ReplaceAll(notSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
	})
}

func TestLinksResolve(t *testing.T) {
	for _, p := range pages(t) {
		for _, l := range link.FindAllStringSubmatch(inline.ReplaceAllString(p.prose(), ""), -1) {
			path, anchor := filepath.Join(filepath.Dir(p.path), l[1]), l[2]
			if strings.HasPrefix(l[1], "https://") {
				continue
			}
			if l[1] == "" {
				path = p.path
			}
			if _, err := os.Stat(path); err != nil || anchor != "" && !readPage(t, path).hasAnchor(anchor) {
				t.Errorf("%s: [%s leads nowhere", p.name(), l[0])
			}
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := readPage(t, root+"/README.md")
	for _, p := range pages(t) {
		if filepath.Base(filepath.Dir(p.path)) == "docs" && !strings.Contains(readme.text, "(docs/"+p.name()+")") {
			t.Errorf("the README does not link to %s", p.name())
		}
	}
}

func TestFoldersExist(t *testing.T) {
	ours := regexp.MustCompile("(?:`| \\./)((?:arch|cli|cmd|docs|examples|ftrace|internal|kprobes|target|\\.ci)/[\\w/.]*\\w)")
	for _, p := range pages(t) {
		for _, path := range ours.FindAllStringSubmatch(p.text, -1) {
			if _, err := os.Stat(filepath.Join(root, path[1])); err != nil {
				t.Errorf("%s: %v", p.name(), err)
			}
		}
	}
}

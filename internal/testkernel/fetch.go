package testkernel

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// fetched looks for the file that Fetch makes last.
func fetched(dir string, debug bool) bool {
	_, err := os.Stat(filepath.Join(dir, map[bool]string{false: "package", true: "vmlinux"}[debug]))
	return err == nil
}

// Fetch downloads and unpacks the kernel and a static busybox, and with debug
// its vmlinux, unless they are there. It uses the machine's apt sources, which
// must be Debian 12's, with state of its own: it needs no root and installs nothing.
func (k Kernel) Fetch(ctx context.Context, debug bool) error {
	dir, err := k.Dir()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	unlock, err := lock(dir) // The tests of several packages run at once.
	if err != nil {
		return err
	}
	defer unlock()
	if fetched(dir, debug) {
		return nil
	}
	a, err := newApt(ctx, dir, k.Arch)
	if err == nil && !fetched(dir, false) {
		err = a.stock(ctx, k)
	}
	if err == nil && debug {
		err = a.debug(ctx)
	}
	if err != nil {
		return fmt.Errorf("fetching the kernel %s: %w", k, err)
	}
	return nil
}

// apt runs Debian's tools for one architecture in one folder.
type apt struct {
	dir     string
	options []string
	// stale is why the lists may be incomplete. One bad source is no reason to stop.
	stale error
}

func newApt(ctx context.Context, dir, arch string) (*apt, error) {
	me, err := user.Current()
	if err != nil {
		return nil, err
	}
	state := filepath.Join(dir, "apt")
	if err := errors.Join(
		os.MkdirAll(state+"/lists/partial", 0o755),
		os.MkdirAll(state+"/cache/archives/partial", 0o755),
		os.WriteFile(state+"/status", nil, 0o644),
	); err != nil {
		return nil, err
	}
	a := &apt{dir: dir, options: []string{
		"-qq", "-oAPT::Architecture=" + arch, "-oAPT::Architectures::=" + arch, "-oAPT::Sandbox::User=" + me.Username,
		"-oDir::State=" + state, "-oDir::State::status=" + state + "/status", "-oDir::Cache=" + state + "/cache",
	}}
	_, a.stale = a.run(ctx, "apt-get", "update")
	return a, nil
}

func (a *apt) run(ctx context.Context, tool string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, tool, slices.Concat(a.options, args)...)
	cmd.Dir = a.dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", tool, strings.Join(args, " "), err, out)
	}
	return string(out), nil
}

func (a *apt) stock(ctx context.Context, k Kernel) error {
	prefix := "linux-image-" + k.Series + "."
	names, err := a.run(ctx, "apt-cache", "pkgnames", prefix)
	if err != nil {
		return err
	}
	name := latest(strings.Fields(names), prefix, machines[k.Arch].flavour)
	if name == "" {
		return errors.Join(fmt.Errorf("apt has no %s*: its sources must include Debian 12's security updates", prefix), a.stale)
	}
	if err := a.unpack(ctx, name, "boot/*", "lib/modules/*"); err != nil {
		return err
	}
	if err := a.unpack(ctx, "busybox-static", "bin/busybox"); err != nil {
		return err
	}
	if err := a.link("kernel", "boot/vmlinu[xz]-*"); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(a.dir, "package"), []byte(strings.TrimSuffix(name, "-unsigned")+"\n"), 0o644)
}

func (a *apt) debug(ctx context.Context) error {
	name, err := os.ReadFile(filepath.Join(a.dir, "package"))
	if err != nil {
		return err
	}
	err = a.unpack(ctx, strings.TrimSpace(string(name))+"-dbg", "usr/lib/debug/boot/*", "usr/lib/debug/lib/modules/*/kernel/drivers/net/dummy.ko")
	if err != nil {
		return fmt.Errorf("%w (if Debian has replaced this build, remove %s)", err, a.dir)
	}
	return a.link("vmlinux", "usr/lib/debug/boot/vmlinux-*")
}

// latest picks the newest plain build among the names of packages.
func latest(names []string, prefix, flavour string) string {
	pattern := regexp.MustCompile(`^` + regexp.QuoteMeta(prefix) + `(\d+)(?:-|\+deb)(\d+)-` + flavour + `(?:-unsigned)?$`)
	var best string
	var newest []int
	for _, name := range names {
		if m := pattern.FindStringSubmatch(name); m != nil {
			patch, _ := strconv.Atoi(m[1])
			build, _ := strconv.Atoi(m[2])
			// Of two equal builds the unsigned one, with the longer name, is published first.
			if version := []int{patch, build, len(name)}; slices.Compare(version, newest) > 0 {
				best, newest = name, version
			}
		}
	}
	return best
}

// unpack downloads a package, and keeps the files that match a pattern or lie
// in a folder that does.
func (a *apt) unpack(ctx context.Context, name string, patterns ...string) error {
	if _, err := a.run(ctx, "apt-get", "download", name); err != nil {
		return err
	}
	debs, _ := filepath.Glob(filepath.Join(a.dir, name+"_*.deb"))
	if len(debs) == 0 {
		return fmt.Errorf("apt-get did not download %s", name)
	}
	deb := debs[len(debs)-1]
	defer os.Remove(deb)
	cmd := exec.CommandContext(ctx, "dpkg-deb", "--fsys-tarfile", deb)
	archive, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	err = extract(a.dir, tar.NewReader(archive), patterns)
	_, _ = io.Copy(io.Discard, archive) // Wait reports what matters.
	return errors.Join(err, cmd.Wait())
}

func extract(dir string, archive *tar.Reader, patterns []string) error {
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if h.Typeflag != tar.TypeReg || !filepath.IsLocal(h.Name) || !within(path.Clean(h.Name), patterns) {
			continue
		}
		name := filepath.Join(dir, h.Name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, h.FileInfo().Mode().Perm())
		if err != nil {
			return err
		}
		_, err = io.Copy(f, archive)
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
}

func within(name string, patterns []string) bool {
	for ; name != "."; name = path.Dir(name) {
		for _, pattern := range patterns {
			if ok, _ := path.Match(pattern, name); ok {
				return true
			}
		}
	}
	return false
}

func (a *apt) link(name, pattern string) error {
	paths, _ := filepath.Glob(filepath.Join(a.dir, pattern))
	if len(paths) != 1 {
		return fmt.Errorf("%d files match %s: remove %s", len(paths), pattern, a.dir)
	}
	to, err := filepath.Rel(a.dir, paths[0])
	if err != nil {
		return err
	}
	name = filepath.Join(a.dir, name)
	os.Remove(name)
	return os.Symlink(to, name)
}

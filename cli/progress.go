package cli

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress reads a file and writes its report, and shows a bar on standard error
// once the reading has taken a while.
type progress struct {
	file           *os.File
	stdout, stderr io.Writer
	bar            *progressbar.ProgressBar
	read, size     int64 // size is zero if there is to be no bar
	began          time.Time
	streams        bool
}

// withProgress shows no bar for a report that streams to a terminal or pager.
func (a *app) withProgress(file *os.File, streams bool) *progress {
	p := &progress{file: file, stdout: a.stdout, stderr: a.stderr, began: time.Now(), streams: streams}
	if info, err := file.Stat(); err == nil && isTerminal(a.stderr) && (!streams || isRegular(a.stdout)) {
		p.size = info.Size()
	}
	return p
}

func (p *progress) Read(b []byte) (int, error) {
	n, err := p.file.Read(b)
	p.read += int64(n)
	if p.bar == nil && p.size > 0 && time.Since(p.began) > time.Second/2 {
		p.bar = progressbar.NewOptions64(p.size, progressbar.OptionSetWriter(p.stderr), progressbar.OptionSetDescription("reading"),
			progressbar.OptionThrottle(time.Second/10), progressbar.OptionClearOnFinish())
	}
	if p.bar != nil {
		_ = p.bar.Set64(p.read) // the report matters, the bar does not
	}
	return n, err
}

func (p *progress) Write(b []byte) (int, error) {
	if !p.streams {
		p.clear()
	}
	return p.stdout.Write(b)
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
	p.bar, p.size = nil, 0
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func isRegular(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

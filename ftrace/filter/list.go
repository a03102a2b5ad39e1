package filter

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxListSize is the most bytes that [ReadList] reads.
const MaxListSize = 64 << 20

// ReadList reads a list of patterns or probes, one to a line. It takes UTF-8,
// or UTF-16 with a byte order mark, and any kind of line end. It leaves out
// blank lines, and comments, which run from a # that starts a line or follows
// a blank, outside double quotes.
func ReadList(r io.Reader) ([]string, error) {
	limited := &io.LimitedReader{R: r, N: MaxListSize + 1}
	lines := bufio.NewScanner(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, MaxPatternLen+len("\r\n"))
	lines.Split(scanLines)
	var list []string
	for lines.Scan() {
		if bytes.IndexByte(lines.Bytes(), 0) >= 0 {
			return nil, errors.New("the list is not text; save it as UTF-8")
		}
		// Files that were joined keep their byte order marks.
		line := strings.TrimPrefix(lines.Text(), "\ufeff")
		if line = strings.TrimSpace(withoutComment(line)); line != "" {
			list = append(list, line)
		}
		if len(list) > MaxPatterns {
			return nil, fmt.Errorf("the list has more than %d entries; use globs", MaxPatterns)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("the list has a line of more than %d bytes; put one entry on each line", MaxPatternLen)
	case err != nil:
		return nil, err
	case limited.N == 0:
		return nil, fmt.Errorf("the list is larger than %d MiB; use globs", MaxListSize>>20)
	}
	return list, nil
}

// scanLines ends a line at either CR or LF, so CRLF adds a blank one.
func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 {
		return i + 1, data[:i], nil
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// withoutComment leaves alone the # in a name such as {lambda()#1}, and in a
// probe's filter such as title == "track #1".
func withoutComment(line string) string {
	quoted := false
	for i := range len(line) {
		quoted = quoted != (line[i] == '"')
		if line[i] == '#' && !quoted && (i == 0 || line[i-1] == ' ' || line[i-1] == '\t') {
			return line[:i]
		}
	}
	return line
}

package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// explain adds what to do to the errors that come straight from the system.
// Our own say that already.
func explain(err error) string {
	text := strings.TrimSuffix(err.Error(), ": "+errors.ErrUnsupported.Error())
	if lookup, ok := errors.AsType[*exec.Error](err); ok {
		if _, statErr := os.Stat(lookup.Name); statErr == nil && !strings.Contains(lookup.Name, "/") {
			return fmt.Sprintf("%s is not in $PATH; write ./%[1]s for the one in this folder", lookup.Name)
		}
		return fmt.Sprintf("%s is not in $PATH; check its name, or give its path", lookup.Name)
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok || !strings.HasSuffix(text, ": "+errno.Error()) {
		return text
	}
	pathErr, ok := errors.AsType[*fs.PathError](err)
	if !ok {
		return text
	}
	if pathErr.Op == "fork/exec" {
		text = fmt.Sprintf("cannot run %s: %v", pathErr.Path, errno)
		if errno == syscall.EACCES {
			return text + "; make it executable with chmod +x"
		}
	}
	if remedy := remedies[errno]; remedy != "" {
		return text + "; " + remedy
	}
	return text
}

var remedies = map[syscall.Errno]string{
	syscall.ENOENT:  "check the path",
	syscall.ENOTDIR: "check the path",
	syscall.EISDIR:  "name a file, not a folder",
	syscall.EACCES:  "name another file, or run as a user who may use this one",
	syscall.EROFS:   "write somewhere else",
	syscall.ETXTBSY: "name a file that is not a running program",
	syscall.ENOSPC:  "make room, or write somewhere else",
}

//go:build linux

package main

import (
	"fmt"
	"io"
	"strings"
	"sync"
)

// journal is what a round has done, and what its processes have printed.
type journal struct {
	mu    sync.Mutex
	text  strings.Builder
	deeds []string
	echo  io.Writer // unless nil, gets the text instead
}

func (j *journal) did(deed string, details ...any) {
	fmt.Fprintln(j, "  ", deed, details)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.deeds = append(j.deeds, deed)
}

func (j *journal) Write(p []byte) (int, error) {
	if j.echo != nil {
		return j.echo.Write(p)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) addTo(total map[string]int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, deed := range j.deeds {
		total[deed]++
	}
}

package x86_test

import (
	"encoding/hex"
	"strings"

	"github.com/ktext/ktext/arch/x86"
)

var backend x86.Backend

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func unhex(s string) []byte { return must(hex.DecodeString(strings.ReplaceAll(s, " ", ""))) }

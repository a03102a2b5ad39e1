// Package porting has only tests: it follows docs/porting.md in a module of its
// own, as a porter would.
package porting

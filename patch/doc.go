// Package patch changes machine code by Linux's rule: read, compare, and only
// then write.
//
// A [Patcher] joins a [Text], which holds the code, to an [arch.Backend], which
// knows what its call sites look like. [Bytes] is a text in a slice, and
// [Segment] is executable memory of this process, in which threads may run
// while it changes. A [Batch] makes many changes at once, or none of them.
//
// After [ErrRead], [ErrMismatch] or [ErrWrite] every site is as it was. Only a
// [RollbackError] leaves some changed, and it says which.
package patch

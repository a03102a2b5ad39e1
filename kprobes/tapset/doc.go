// Package tapset names places in code as SystemTap does, and reads their
// parameters by name, from DWARF or BTF.
//
//	kernel.function("vfs_*")
//	module("dummy").function("dummy_xmit") $skb->len dev=$dev->name
//	process("./prog").function("parse").return $path $return
//	process.exec
//
// [Parse] reads such lines, and [Register] puts them in a [kprobes.Session]. A
// function means every copy of it: its own code, the compiler's clones, and
// the places where it was inlined. A value that cannot be located for certain
// is [events.Unavailable].
//
// An [Alias] gives a name to several points, and may compute variables and skip
// hits in Go. The built-in ones, process.*, follow the lives and signals of a
// kernel's tasks; [WatchProcesses] gives them as typed events.
//
// docs/tapset.md has the syntax in full.
package tapset

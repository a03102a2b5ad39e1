// Package ktext patches machine text the way Linux does. The text may be a
// mapped segment, a file, a live process or a running kernel, on x86-64, arm64,
// ppc64 or riscv64.
//
// This package holds no code. Read on according to what you want:
//
//   - To change call sites, with InitNop, MakeNop, MakeCall and ModifyCall:
//     [github.com/ktext/ktext/patch].
//   - To call Go code from functions, or record a call graph:
//     [github.com/ktext/ktext/ftrace].
//   - To probe any instruction, probe returns or redirect calls:
//     [github.com/ktext/ktext/kprobes].
//   - To choose what those work on: [github.com/ktext/ktext/target].
//   - To port ktext: [github.com/ktext/ktext/arch].
//   - To test or fuzz a backend: [github.com/ktext/ktext/arch/archtest].
//
// A patch outlives the handle that made it unless the handle is closed, so
// close targets, sessions and tracers, and do not leave by os.Exit before that.
package ktext

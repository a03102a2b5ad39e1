//go:build linux && (amd64 || arm64 || ppc64le)

package process

// CPUInfo is the file that lists the CPU's features.
var CPUInfo = &cpuInfo

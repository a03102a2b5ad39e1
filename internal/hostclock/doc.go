// Package hostclock is the clock of targets that run on this machine.
package hostclock

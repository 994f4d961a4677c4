//go:build !linux

package limits

// FreeTasks returns how many more processes and threads may start. Only Linux tells.
func FreeTasks() int { return plenty }

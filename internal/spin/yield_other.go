//go:build !linux

package spin

// yieldThread is for a host and its plugin, which need Linux.
func yieldThread() {}

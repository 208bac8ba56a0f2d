// The race detector cannot see what assembly reads and writes.

//go:build !race

package staging

import "unsafe"

const cacheLine = 64

// copyPastCaches is copy, with stores that go straight to memory.
func copyPastCaches(dst, src []byte) {
	size := min(len(dst), len(src))
	head := min(size, int(-uintptr(unsafe.Pointer(unsafe.SliceData(dst)))%cacheLine))
	lines := (size - head) / cacheLine
	copy(dst[:head], src)
	if lines > 0 {
		storeLines(&dst[head], &src[head], lines)
	}
	tail := head + lines*cacheLine
	copy(dst[tail:], src[tail:])
}

// storeLines needs an aligned dst, and at least one line.
//
//go:noescape
func storeLines(dst, src *byte, lines int)

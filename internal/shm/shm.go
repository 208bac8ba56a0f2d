// Package shm makes host memory that lies outside the Go heap's control, and on
// Linux can be mapped by another process.
package shm

import (
	"os"
	"unsafe"
)

// A Region is zeroed, page-aligned memory at a fixed address. Pages cost nothing
// until they are touched.
type Region struct {
	Bytes []byte
	File  *os.File // what Bytes maps; nil if it was borrowed, and where memory cannot be shared
	ID    ID

	unmap func() error // on Linux
}

// An ID is the same for all regions of the same memory.
type ID struct{ device, inode uint64 }

// Address returns where b starts in this process.
func Address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// DefaultPinned returns how much of a [Capacity] may be pinned where the user has set no limit.
func DefaultPinned(capacity int64) int64 { return capacity / 4 * 3 }

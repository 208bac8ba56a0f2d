package cu

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"
)

var (
	cuMemAlloc                = declare("cuMemAlloc_v2")
	cuMemFree                 = declare("cuMemFree_v2")
	cuMemHostRegister         = declare("cuMemHostRegister_v2")
	cuMemHostUnregister       = declare("cuMemHostUnregister")
	cuMemHostGetDevicePointer = declare("cuMemHostGetDevicePointer_v2")
)

// An Address is where the GPU sees a byte of device or registered memory.
type Address uint64

// Alloc allocates device memory.
func Alloc(size int64) (Address, error) {
	var a Address
	err := cuMemAlloc.call(uintptr(unsafe.Pointer(&a)), uintptr(size))
	return a, err
}

// Free frees what Alloc returned. It waits for every running kernel.
func Free(a Address) error { return cuMemFree.call(uintptr(a)) }

// registered holds the start of each registered range, so that Go reuses none, even if its
// device is dropped without Close.
var registered sync.Map

// Register pins b, maps it for the GPU, and keeps it alive until Unregister.
func Register(b []byte) (Address, error) {
	if err := cuMemHostRegister.call(uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), registerDeviceMap); err != nil {
		return 0, err
	}
	registered.Store(&b[0], nil)
	var a Address
	if err := cuMemHostGetDevicePointer.call(uintptr(unsafe.Pointer(&a)), uintptr(unsafe.Pointer(&b[0])), 0); err != nil {
		return 0, errors.Join(err, Unregister(b))
	}
	return a, nil
}

// Unregister undoes Register. It waits for every running kernel.
func Unregister(b []byte) error {
	defer registered.Delete(unsafe.SliceData(b))
	return cuMemHostUnregister.call(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
}

// A Word is host memory that a stream writes and the host polls.
type Word struct {
	Value   *atomic.Uint64
	Address Address
}

// RegisterWords returns zeroed words, each in a cache line of its own, and the
// memory to unregister. That lies on the Go heap, where nothing moves, so a word
// can be read for as long as anyone holds it.
func RegisterWords() ([]Word, []byte, error) {
	const size, line = 64 << 10, 128
	page := os.Getpagesize()
	b := make([]byte, size+page)
	b = b[-uintptr(unsafe.Pointer(&b[0]))%uintptr(page):][:size]
	a, err := Register(b)
	if err != nil {
		return nil, nil, err
	}
	words := make([]Word, size/line)
	for i := range words {
		words[i] = Word{(*atomic.Uint64)(unsafe.Pointer(&b[i*line])), a + Address(i*line)}
	}
	return words, b, nil
}

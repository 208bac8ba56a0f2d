//go:build amd64 || arm64

package cu_test

import (
	"runtime"
	"testing"
	"unsafe"
	"weak"

	"github.com/devmem-go/devmem/backend/cuda/internal/cu"
)

func TestGoDoesNotReuseRegisteredMemory(t *testing.T) {
	newFakeGPU(t)
	_, memory, err := cu.RegisterWords()
	if err != nil {
		t.Fatal(err)
	}
	start := weak.Make(&memory[0])
	if runtime.GC(); start.Value() == nil {
		t.Fatal("memory that the GPU may write was collected")
	}
	if err := cu.Unregister(unsafe.Slice(start.Value(), 1)); err != nil {
		t.Fatal(err)
	}
	if runtime.GC(); start.Value() != nil {
		t.Error("memory was kept after Unregister")
	}
}

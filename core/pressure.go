package core

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/devmem-go/devmem/core/internal/errs"
	"github.com/devmem-go/devmem/core/internal/memory"
	"github.com/devmem-go/devmem/internal/size"
	"github.com/devmem-go/devmem/stats"
)

// An OutOfMemoryError is the [ErrOutOfMemory] of an allocation. Get it with errors.As.
type OutOfMemoryError struct {
	Size   int64 // what was asked for
	Label  string
	Pinned bool
	Pool   stats.Pool // of that kind of memory, after trimming

	padding      int64 // for the alignment
	compressible bool  // no other memory would do
	cause        error // the backend's refusal, if it was not the limit
}

// labelsShown is how many labels the text of an OutOfMemoryError names.
const labelsShown = 3

func (e *OutOfMemoryError) Error() string {
	var b strings.Builder
	kind := "device"
	if e.Pinned {
		kind = "pinned"
	} else if e.compressible {
		kind = "compressible device"
	}
	fmt.Fprintf(&b, "out of %s memory: %s needs %d bytes (%s)", kind, errs.Named("buffer", e.Label), e.Size, size.Format(e.Size))
	if e.padding > 0 {
		fmt.Fprintf(&b, " plus up to %d to align it", e.padding)
	}
	fmt.Fprintf(&b, ", and there is %v", e.Pool)
	lead := "; the largest labels are"
	for _, l := range e.Pool.Labels[:min(len(e.Pool.Labels), labelsShown)] {
		if bytes := l.Live + l.Held; bytes > 0 {
			name := "(none)"
			if l.Name != "" {
				name = fmt.Sprintf("%.80q", l.Name)
			}
			fmt.Fprintf(&b, "%s %s %s", lead, name, size.Format(bytes))
			lead = ","
		}
	}
	if e.cause != nil {
		fmt.Fprintf(&b, "; %v", e.cause)
	}
	return b.String()
}

// Is reports whether target is [ErrOutOfMemory].
func (e *OutOfMemoryError) Is(target error) bool { return target == ErrOutOfMemory }

// Unwrap returns the refusal of the backend or of the host, or nil if the device's own limit was the obstacle.
func (e *OutOfMemoryError) Unwrap() error { return e.cause }

func newOutOfMemoryError(short memory.Shortage) error {
	req := &short.Request
	return &OutOfMemoryError{
		Size: req.Size, Label: req.Label, Pinned: req.Kind != memory.Device, Pool: short.Pool,
		padding: req.Padding(), compressible: req.Insists, cause: short.Cause,
	}
}

// OnPressure registers a function that frees buffers, a cache's say, when an
// allocation would otherwise fail. It gets the allocation's context and its error,
// and reports whether it freed any; if so, the allocation is tried again. Functions
// are asked in the order of registration, until one has freed something.
//
// The function runs on the allocating goroutine with no lock of the device held, so
// it may use the device freely. Only one runs at a time. An allocation that it makes
// itself, or on another goroutine under the context that it was given, fails without
// calling it again; any other allocation that is short of memory waits its turn.
func (d *Device) OnPressure(free func(context.Context, *OutOfMemoryError) bool) (remove func()) {
	if !d.opened() || free == nil {
		return func() {}
	}
	return d.memory.OnPressure(func(ctx context.Context, err error) bool {
		short, _ := errors.AsType[*OutOfMemoryError](err)
		return free(ctx, short)
	})
}

// WithoutPressure returns a context under which no call runs the functions of [Device.OnPressure],
// or waits for one: it gives [ErrOutOfMemory] instead. It is for calls that are made under a lock
// which such a function needs, since after a recovery any use of a buffer may have to allocate.
func WithoutPressure(ctx context.Context) context.Context {
	if ctx == nil {
		return nil // for the call to refuse
	}
	return memory.WithoutPressure(ctx)
}

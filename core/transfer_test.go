package core_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/internal/fault"
)

func random(n int) []byte {
	b := make([]byte, n)
	must(rand.NewChaCha8([32]byte{}).Read(b))
	return b
}

func TestReaderAndWriterKeepTheIOContract(t *testing.T) {
	r := plainRig(t)
	data := random(100)
	b := r.alloc(120).View(10, 100)
	must(io.Copy(io.NewOffsetWriter(b.WriterAt(r.ctx), 0), iotest.HalfReader(bytes.NewReader(data))))
	r.is(errOf(b.WriterAt(r.ctx).WriteAt(make([]byte, 2), 99)), core.ErrInvalid, "99..101")
	r.ok(iotest.TestReader(io.NewSectionReader(b.ReaderAt(r.ctx), 0, 100), data))
	if n, err := b.ReaderAt(r.ctx).ReadAt(make([]byte, 8), 97); n != 3 || err != io.EOF {
		t.Errorf("a read past the end gives %d, %v", n, err)
	}
	r.is(errOf(b.ReaderAt(r.ctx).ReadAt(make([]byte, 1), -1)), core.ErrInvalid)
}

func TestElementTypes(t *testing.T) {
	type pixel struct {
		rgb   [3]uint8
		depth float32
	}
	r := plainRig(t)
	b := r.alloc(16, core.Pinned)
	r.ok(core.Upload(r.ctx, b, []pixel{{depth: 1}, {[3]uint8{1, 2, 3}, 2}}))
	r.ok(core.Access(r.ctx, b, func(f []float32) error {
		if len(f) != 4 || f[1] != 1 || f[3] != 2 {
			t.Errorf("the buffer holds %v", f)
		}
		return nil
	}))

	r.is(core.Upload(r.ctx, b, []string{""}), core.ErrInvalid, "pointers")
	r.is(core.Download(r.ctx, []struct{ a [1]struct{ p *int } }{}, b), core.ErrInvalid, "pointers")
	r.is(core.Access(r.ctx, b, func([]*int) error { return nil }), core.ErrInvalid, "pointers")
	r.is(core.Access(r.ctx, b.View(0, 6), func([]int32) error { return nil }), core.ErrInvalid, "whole number")
	r.is(core.Access(r.ctx, b.View(2, 4), func([]int32) error { return nil }), core.ErrInvalid, "alignment")
	r.is(core.Access(r.ctx, b, func([]struct{}) error { return nil }), core.ErrInvalid)
}

func TestLargeDownloadFillsAnUnalignedSliceAndNoMore(t *testing.T) {
	r := plainRig(t)
	want := random(32*mib + 101)
	b := r.alloc(int64(len(want) - 10))
	r.ok(core.Upload(r.ctx, b, want[3:len(want)-7]))
	got := bytes.Clone(want)
	clear(got[3 : len(got)-7])
	r.ok(core.Download(r.ctx, got[3:len(got)-7], b))
	if !bytes.Equal(got, want) {
		t.Error("wrong bytes arrived, or those beside them changed")
	}
}

func TestCancelledUploadStopsAndLands(t *testing.T) {
	const size = 64 * mib
	var copied atomic.Int64
	ctx, cancel := context.WithCancel(t.Context())
	r := newRig(t, nil, fault.Hooks{Command: func(c *driver.Command) {
		if c.Op == driver.OpCopy && copied.Add(c.Dst.Size) > mib {
			cancel()
		}
	}})
	s, _ := r.stream()
	b := r.alloc(size)
	r.is(core.Upload(ctx, b, bytes.Repeat([]byte{1}, size)), context.Canceled)
	if got := copied.Load(); got >= size/2 {
		t.Errorf("%d bytes were queued", got)
	}
	r.ok(s.Fill(b, byte(2)))
	r.holds(b, 2)
}

// Each driver call of a staged transfer fails in turn.
func TestTransferSurvivesAFailedDriverCall(t *testing.T) {
	data, refusal := random(3*mib+5), errors.New("refused")
	for _, call := range []fault.Call{fault.Alloc, fault.NewStream, fault.Submit} {
		var armed atomic.Bool
		r := newRig(t, nil, fault.Hooks{Call: func(c fault.Call) error {
			if c == call && armed.Load() {
				return refusal
			}
			return nil
		}})
		b, got := r.alloc(int64(len(data))), make([]byte, len(data))
		armed.Store(true)
		r.is(core.Upload(r.ctx, b, data), refusal)
		armed.Store(false)
		r.ok(errors.Join(core.Upload(r.ctx, b, data), core.Download(r.ctx, got, b), b.Free()))
		if !bytes.Equal(got, data) {
			t.Errorf("after a failed %s the bytes differ", call)
		}
		if live := r.live(); live != (fault.Objects{Devices: 1, Modules: 1}) {
			t.Errorf("after a failed %s the backend holds %v", call, live)
		}
	}
}

// Helpers pass from one transfer to the next, and a small host has none.
func TestTransfersShareHelpers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8))
	r := plainRig(t)
	data := random(3 << 20)
	var callers sync.WaitGroup
	for caller := range 3 {
		b := r.alloc(int64(len(data)))
		callers.Go(func() {
			for round := range 4 {
				want := data[4*caller+round:][:len(data)>>round-100]
				got := make([]byte, len(want))
				if err := errors.Join(core.Upload(r.ctx, b, want), core.Download(r.ctx, got, b.View(0, int64(len(got))))); err != nil || !bytes.Equal(got, want) {
					t.Errorf("%d bytes came back wrong, or not at all: %v", len(want), err)
				}
			}
		})
	}
	callers.Wait()
}

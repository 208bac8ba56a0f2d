//go:build amd64 || arm64

package cu_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/devmem-go/devmem/backend/cuda/internal/cu"
	"github.com/devmem-go/devmem/core/driver"
)

var record = driver.Command{Op: driver.OpRecord}

func after(s driver.Stream, count uint64) driver.Command {
	return driver.Command{Op: driver.OpWait, After: driver.Point{Stream: s, Count: count}}
}

func TestWaitEndsOnADriverThatHoldsWorkBack(t *testing.T) {
	var f *fakeGPU
	f = newFakeGPU(t, map[string]any{
		"cuStreamQuery": func(handle uintptr) cu.Result { // starts this stream's work, and no other's
			return f.do("cuStreamQuery", func() bool {
				for s := f.streams[handle]; len(s.tasks) > 0 && s.tasks[0](); {
					s.tasks = s.tasks[1:]
				}
				return true
			})
		},
	})
	for range 2 { // as an unknown driver, and then as WSL2's
		r := open(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		if err := r.start(after(r.start(record), 1)).Event().Wait(ctx, 1); err != nil {
			t.Error(err)
		}
		if cancel(); r.close() != nil {
			t.Error(r.close())
		}
		cu.HoldWork()
	}
}

func TestOnlyAKernelsFaultsAreCalledSo(t *testing.T) {
	var result atomic.Int64
	newFakeGPU(t, map[string]any{"cuStreamQuery": func() cu.Result { return cu.Result(result.Load()) }})
	for code, want := range map[int64]bool{700: true, 710: true, 716: true, 719: true, 214: false, 702: false, 999: false} {
		result.Store(code)
		r := open(t)
		s := must(r.dev.NewStream(t.Context(), driver.StreamRequest{}))
		_, _ = s.Submit(t.Context(), []driver.Command{record}) // the monitor may be first
		err := <-r.lost
		wantError(t, err, driver.ErrDeviceLost)
		if f, ok := errors.AsType[*driver.Fault](err); ok != want || ok && f.Kind != driver.KernelFault {
			t.Errorf("error %d gave %#v", code, err)
		}
		if err := r.close(); err != nil {
			t.Error(err)
		}
	}
}

func TestFaultIsSeenLongAfterTheLastSubmit(t *testing.T) {
	var queries atomic.Int64
	newFakeGPU(t, map[string]any{"cuStreamQuery": func() cu.Result {
		if queries.Add(1) < 25 {
			return 0
		}
		return 700
	}})
	r := open(t)
	r.start(record)
	select {
	case <-r.lost:
	case <-time.After(time.Minute):
		t.Errorf("the driver was asked only %d times", queries.Load())
	}
}

func TestSubmitThatGivesUpHasQueuedJustWhatItTook(t *testing.T) {
	f := newFakeGPU(t)
	r := open(t, f.queuing("work", nil))
	s, cmds := r.start(), slices.Repeat([]driver.Command{r.launch("work")}, 500)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for taken, tries := 0, 0; taken < len(cmds); tries++ {
		n, err := s.Submit(ended, cmds[taken:])
		taken += n
		ran := len(f.drain())
		reached, stopped := s.Event().Reached()
		if n == 0 || ran != taken || reached != uint64(taken) || stopped != nil || errors.Is(err, context.Canceled) != (taken < len(cmds)) || tries == 0 && err == nil {
			t.Fatalf("Submit = %d, %v: of %d taken, %d ran and %d are counted, with %v", n, err, taken, ran, reached, stopped)
		}
	}
}

func TestClosedStreamsLeaveNoMemory(t *testing.T) {
	f, r := newFakeGPU(t), open(t)
	replay := replayOf(must(r.graph(r.launch("trap"))))
	last := r.start(record, record)
	heapAfter := func(streams int) int64 {
		for range streams {
			must(last.Submit(t.Context(), []driver.Command{record}))
			next := r.start(after(last, 3), replay)
			f.drain()
			if err := last.Close(); err != nil {
				t.Fatal(err)
			}
			last, f.ran = next, nil
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	if before, after := heapAfter(100), heapAfter(10_000); after-before > 256<<10 {
		t.Errorf("the heap grew from %d to %d bytes", before, after)
	}
}

func TestInstancesGoWithTheirStreams(t *testing.T) {
	f, r := newFakeGPU(t), open(t)
	g := must(r.graph(r.launch("trap")))
	var streams []driver.Stream
	for range 100 {
		streams = append(streams, r.start(replayOf(g)))
	}
	_, peak, _ := f.live()
	f.drain()
	for _, s := range streams {
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if _, left, _ := f.live(); peak != 1+100 || left != 1+16 {
		t.Errorf("there were %d graphs and instances, and %d are left", peak, left)
	}
}

func TestCloseEndsEveryCallThoughAKernelNeverDoes(t *testing.T) {
	var f *fakeGPU
	var queued atomic.Int64
	kernelEnds := make(chan struct{})
	f = newFakeGPU(t, map[string]any{
		"cuLaunchKernel":      func() cu.Result { queued.Add(1); return 0 },
		"cuStreamSynchronize": func() cu.Result { <-kernelEnds; f.drain(); return 0 },
	})
	r := open(t)
	trap := r.launch("trap")
	s, ends := r.start(trap), make(chan error)
	go func() { ends <- s.Event().Wait(t.Context(), 1) }()
	go func() {
		_, err := s.Submit(t.Context(), slices.Repeat([]driver.Command{trap}, 2000))
		ends <- err
	}()
	for queued.Load() < 800 {
		runtime.Gosched()
	}
	wantError(t, r.close(), driver.ErrDeviceLost, "still running")
	wantError(t, <-ends, driver.ErrClosed)
	wantError(t, <-ends, driver.ErrClosed)
	if streams, _, _ := f.live(); streams != 1 {
		t.Error("the stream was destroyed under its kernel")
	}
	close(kernelEnds)
	f.contexts.Wait()
	if streams, _, _ := f.live(); streams != 0 {
		t.Error("the stream outlived its device")
	}
}

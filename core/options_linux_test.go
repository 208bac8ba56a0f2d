package core_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"

	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/internal/cgroup"
	"github.com/devmem-go/devmem/internal/fault"
)

// confine puts the process in a control group of 256 MiB, as far as devmem can tell.
func confine(t *testing.T) {
	machine := cgroup.Root
	t.Cleanup(func() { cgroup.Root = machine })
	cgroup.Root = fstest.MapFS{
		"proc/self/cgroup":             {Data: []byte("0::/pod\n")},
		"proc/self/mountinfo":          {Data: []byte("1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")},
		"sys/fs/cgroup/pod/memory.max": {Data: []byte("268435456\n")},
	}
}

func (r *rig) pin(size int64) error { return errOf(r.dev.Alloc(r.ctx, size, core.Pinned)) }

func TestDefaultPinnedLimitFollowsTheControlGroup(t *testing.T) {
	confine(t)
	r := plainRig(t)
	if got := r.dev.Memory().Pinned.Limit; got != 192*mib {
		t.Errorf("in a group of 256 MiB the pinned limit is %d", got)
	}
	r.is(r.pin(200*mib), core.ErrOutOfMemory)
}

func TestDevicesHaveOnePinnedLimitBetweenThem(t *testing.T) {
	confine(t)
	limited := func(limit int64) *rig { return newRig(t, &core.Options{PinnedLimit: limit}, fault.Hooks{}) }
	first, second := plainRig(t), plainRig(t)
	first.ok(first.pin(100 * mib))
	second.is(second.pin(100*mib), core.ErrOutOfMemory, "between them")
	second.is(limited(100*mib).pin(100*mib), core.ErrOutOfMemory, "between them")
	second.ok(newRig(t, nil, fault.Hooks{Info: func(i *driver.Info) { i.Integrated = true }}).pin(8 * mib))

	first.crash()
	first.ok(first.dev.Recover(first.ctx))
	second.is(second.pin(100*mib), core.ErrOutOfMemory)
	second.ok(errors.Join(first.dev.Close(), second.pin(100*mib), limited(240*mib).pin(100*mib)))
}

func TestDeviceTakesThePinnedMemoryThatAnotherCanSpare(t *testing.T) {
	confine(t)
	first, second := plainRig(t), plainRig(t)
	first.ok(first.alloc(190*mib, core.Pinned).Free())
	second.ok(second.alloc(8*mib, core.Pinned).Free())

	weights := first.filled(100*mib, 1, core.Durable) // whose copy is kept for its next sleep
	first.ok(errors.Join(weights.Seal(first.ctx), first.dev.Sleep(first.ctx, nil)))
	second.is(second.pin(100*mib), core.ErrOutOfMemory)
	second.ok(errors.Join(first.dev.Wake(first.ctx), second.pin(100*mib)))
	first.holds(weights, 1)
}

func TestClosedDeviceHasNoPartOfThePinnedLimit(t *testing.T) {
	confine(t)
	var stuck atomic.Bool
	r := newRig(t, nil, fault.Hooks{Call: func(c fault.Call) error {
		if c == fault.CloseBuffer && stuck.Swap(false) {
			return errors.New("cannot unpin")
		}
		return nil
	}})
	r.ok(r.alloc(100*mib, core.Pinned).Free())
	stuck.Store(true)
	r.is(r.dev.Trim(r.ctx), core.ErrBackend, "cannot unpin")
	r.ok(errors.Join(r.dev.Close(), plainRig(t).pin(100*mib)))
}

func TestPressureFunctionCanFreeAnotherDevicesPinnedMemory(t *testing.T) {
	confine(t)
	first, second := plainRig(t), plainRig(t)
	cache, own := first.alloc(150*mib, core.Pinned), second.alloc(mib, core.Pinned)
	second.dev.OnPressure(func(context.Context, *core.OutOfMemoryError) bool {
		return errors.Join(cache.Free(), own.Free()) == nil
	})
	second.ok(second.pin(100 * mib))
}

func TestDeviceWaitsForThePinnedMemoryThatAnotherHasFreed(t *testing.T) {
	confine(t)
	synctest.Test(t, func(t *testing.T) {
		first, second, closing := plainRig(t), plainRig(t), plainRig(t)
		b, result := first.alloc(150*mib, core.Pinned), make(chan error)
		s, v := first.stream()
		v.hold()
		first.ok(errors.Join(s.Copy(first.alloc(mib), b.View(0, mib)), b.Free()))

		go func() { result <- closing.pin(100 * mib) }()
		synctest.Wait()
		closing.ok(closing.dev.Close())
		closing.is(<-result, core.ErrClosed)

		go func() { result <- second.pin(100 * mib) }()
		synctest.Wait()
		v.release()
		second.ok(<-result)
	})
}

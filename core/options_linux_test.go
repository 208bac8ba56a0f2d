package core_test

import (
	"errors"
	"testing"
	"testing/fstest"

	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/internal/cgroup"
	"github.com/devmem-go/devmem/internal/fault"
)

func TestDefaultPinnedLimitFollowsTheControlGroupAndIsShared(t *testing.T) {
	machine := cgroup.Root
	t.Cleanup(func() { cgroup.Root = machine })
	cgroup.Root = fstest.MapFS{
		"proc/self/cgroup":             {Data: []byte("0::/pod\n")},
		"proc/self/mountinfo":          {Data: []byte("1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")},
		"sys/fs/cgroup/pod/memory.max": {Data: []byte("268435456\n")},
	}
	first, second := plainRig(t), plainRig(t)
	if got := first.dev.Memory().Pinned.Limit; got != 192*mib {
		t.Errorf("in a group of 256 MiB the pinned limit is %d", got)
	}
	pin := func(r *rig, size int64) error { return errOf(r.dev.Alloc(r.ctx, size, core.Pinned)) }
	first.is(pin(first, 200*mib), core.ErrOutOfMemory)

	freed := first.alloc(100*mib, core.Pinned)
	first.is(pin(second, 100*mib), core.ErrOutOfMemory, "share the default pinned limit")
	first.ok(errors.Join(pin(second, 40*mib), freed.Free(), first.dev.Trim(first.ctx), pin(second, 100*mib)))
	first.ok(pin(newRig(t, &core.Options{PinnedLimit: 8 * mib}, fault.Hooks{}), 8*mib))

	second.crash()
	second.ok(second.dev.Recover(second.ctx))
	first.is(pin(first, 60*mib), core.ErrOutOfMemory)
	first.ok(errors.Join(second.dev.Close(), pin(first, 160*mib)))
}

package core_test

import (
	"testing"
	"testing/fstest"

	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/internal/cgroup"
)

func TestDefaultPinnedLimitFollowsTheControlGroup(t *testing.T) {
	machine := cgroup.Root
	t.Cleanup(func() { cgroup.Root = machine })
	cgroup.Root = fstest.MapFS{
		"proc/self/cgroup":             {Data: []byte("0::/pod\n")},
		"proc/self/mountinfo":          {Data: []byte("1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")},
		"sys/fs/cgroup/pod/memory.max": {Data: []byte("268435456\n")},
	}
	r := plainRig(t)
	if got := r.dev.Memory().Pinned.Limit; got != 192*mib {
		t.Errorf("in a group of 256 MiB the pinned limit is %d", got)
	}
	r.is(errOf(r.dev.Alloc(r.ctx, 200*mib, core.Pinned)), core.ErrOutOfMemory)
}

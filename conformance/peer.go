package conformance

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/core/driver"
)

var peerCases = []testCase{
	{"peer/wait-follows-another-devices-event", "a stream waits for another device's event, and neither its caller nor other streams do", waitFollowsForeignEvent},
	{"peer/copy-takes-any-two-buffers", "a copy from or to another device changes exactly its range, whatever the kinds of memory", copyTakesAnyTwoBuffers},
	{"peer/copy-is-in-stream-order", "copies and events alone order the work of two devices", foreignCopyIsInStreamOrder},
	{"peer/copy-keeps-the-other-buffer", "another device's buffer is waited for, and not reused, until the copy is over", copyKeepsTheOtherBuffer},
	{"peer/durable-is-copied-directly", "a durable buffer that a device reaches is mapped once, copied by one command, and let go when it is freed", durableIsCopiedDirectly},
	{"peer/other-device-is-lost", "work that needs a lost device fails and never runs, and its stream and device work on", otherDeviceIsLost},
	{"peer/streams-device-is-lost", "a lost device's copies lose just what they were to write on the other, which works on", streamsDeviceIsLost},
	{"peer/copies-outlive-a-trap", "a trap amid copies both ways costs the other device nothing, and they work again after a recovery", copiesOutliveATrap},
}

// peerSize is more than a staged copy has in flight at once, and no whole number of its chunks.
const peerSize = 20*mib + 3

// A memoryKind is a way to allocate.
type memoryKind struct {
	name    string
	options []core.AllocOption
}

// deviceKinds returns those of device memory, which take different paths between devices.
func (t *trial) deviceKinds() []memoryKind {
	kinds := []memoryKind{{"ordinary", nil}}
	if t.has(driver.CapSharing) {
		kinds = append(kinds, memoryKind{"durable", []core.AllocOption{core.Durable}})
	}
	return kinds
}

func waitFollowsForeignEvent(t *trial) {
	u, _ := t.underLimits()
	theirs, s, next, free := u.stream(), t.stream(), t.stream(), t.stream()
	b, copied, other := t.alloc(8, core.Zeroed), t.alloc(8), t.alloc(8, core.Pinned)
	t.fill(free, other, byte(0))
	t.sync(free)

	h := u.hold(theirs)
	t.follow(s, h.end)
	t.fill(s, b, byte(1))
	filled := t.record(s)
	t.follow(next, filled)
	t.copy(next, copied, b)
	end := t.record(next)
	t.fill(free, other, byte(2))
	t.sync(free)
	h.stillOn("the work of a stream that waits for nothing")
	h.blocks(filled, "a fill behind another device's event")
	h.blocks(end, "a copy behind that fill")
	h.outwaits("a download behind another device's event", func() { t.expectFilled("a copy behind the event", copied, byte(1)) })
}

func copyTakesAnyTwoBuffers(t *trial) {
	u, _ := t.underLimits()
	s, data := t.stream(), noise(1, peerSize)
	kinds := append(t.deviceKinds(), memoryKind{"pinned", []core.AllocOption{core.Pinned}})
	for _, near := range kinds {
		for _, far := range kinds {
			size := int64(mib + 3)
			if near.options == nil && far.options == nil {
				size = peerSize
			}
			what := fmt.Sprintf("a copy from %s memory to another device's %s memory", near.name, far.name)
			here, there := bufferOf(t, data[:size], near.options...), u.alloc(size+2, append(far.options, core.Zeroed)...)
			back := t.alloc(size+4, append(near.options, core.Zeroed)...)
			t.copy(s, there.View(1, size), here)
			t.copy(s, back.View(3, size), there.View(1, size))
			t.copy(s, back.View(0, 0), there.View(0, 0))
			t.is(s.Copy(back, there), core.ErrInvalid, "a copy between devices of unequal sizes")
			expect(u, what, there, append(append([]byte{0}, data[:size]...), 0)...)
			expect(t, what+" and back", back, append(append([]byte{0, 0, 0}, data[:size]...), 0)...)
			t.free(here, there, back)
		}
	}
}

func foreignCopyIsInStreamOrder(t *trial) {
	const rounds, size = 20, 64 * kib
	u, _ := t.underLimits()
	mine, theirs := t.stream(), u.stream()
	for _, kind := range t.deviceKinds() {
		here, there := t.alloc(size), u.alloc(size, kind.options...)
		pulled, pushed := t.alloc(rounds*size), u.alloc(rounds*size)
		for i := range int64(rounds) {
			u.fill(theirs, there, uint32(i))
			t.follow(mine, u.record(theirs))
			t.copy(mine, pulled.View(i*size, size), there)
			t.fill(mine, here, ^uint32(i))
			t.copy(mine, there, here)
			u.follow(theirs, t.record(mine))
			u.copy(theirs, pushed.View(i*size, size), there)
		}
		for i := range int64(rounds) {
			t.expectFilled(fmt.Sprintf("copy %d from %s memory", i, kind.name), pulled.View(i*size, size), uint32(i))
			u.expectFilled(fmt.Sprintf("copy %d to %s memory", i, kind.name), pushed.View(i*size, size), ^uint32(i))
		}
	}
}

func copyKeepsTheOtherBuffer(t *trial) {
	const size = 64 * kib
	u, _ := t.underLimits()
	s, theirs, data := t.stream(), u.stream(), noise(2, size)
	src, dst, here := bufferOf(u, data), u.alloc(size, core.Zeroed), t.alloc(size)
	t.copy(s, here, dst) // so that nothing is pinned during the hold
	t.copy(s, dst, here)
	t.sync(s)

	h := t.hold(s)
	t.copy(s, here, src)
	t.copy(s, dst, here)
	u.free(src)
	next := u.allocOn(theirs, size)
	u.fill(theirs, next, byte(0))
	h.outwaits("a download of another device's destination", func() { expect(u, "a copy of a buffer that was freed meanwhile", dst, data...) })
	t.is(s.Copy(here, src), core.ErrClosed, "a copy from another device's freed buffer")
}

func durableIsCopiedDirectly(t *trial) {
	t.need(driver.CapSharing, driver.CapMapping)
	u, _ := t.underLimits()
	if !t.dev.Info().Reaches(u.dev.Info()) {
		t.skipf("the device lacks peers")
	}
	s, here, there := t.stream(), t.alloc(peerSize), bufferOf(u, noise(3, peerSize), core.Durable)
	before := t.driver.Live()
	var whole atomic.Int64
	t.intercept(func(c *driver.Command) {
		if c.Op == driver.OpCopy && c.Dst.Size == peerSize {
			whole.Add(1)
		}
	})
	for range 3 {
		t.copy(s, here, there)
	}
	t.sync(s)
	if mapped := t.driver.Live().Reservations - before.Reservations; whole.Load() != 3 || mapped != 1 {
		t.failf("three copies of another device's durable buffer took %d whole commands and %d mappings", whole.Load(), mapped)
	}
	expect(t, "a direct copy", here, noise(3, peerSize)...)
	u.free(there)
	t.eventually(func() string {
		if t.driver.Live().Reservations != before.Reservations {
			return "a device still maps the durable buffer that another has freed"
		}
		return ""
	})
}

// losable opens a second device, whose work can be withheld, and returns what loses it.
func (t *trial) losable() (u *trial, in *injector, lose func()) {
	in = &injector{Backend: t.backend, isolated: t.has(driver.CapIsolation)}
	return t.anotherOf(in, t.options), in, func() {
		current, _ := in.currentAndSpare()
		current.report(errInjectedLoss)
	}
}

func otherDeviceIsLost(t *trial) {
	u, in, lose := t.losable()
	theirs, there := u.stream(), u.alloc(8, core.Zeroed)
	waiter, copier, next := t.stream(), t.stream(), t.stream()
	filled, copied, untouched := t.alloc(8, core.Zeroed), t.alloc(8), t.alloc(8, core.Zeroed)
	var never core.Event
	in.withhold(func() { never = u.record(theirs) })

	t.follow(waiter, never)
	t.fill(waiter, filled, byte(1))
	behind := t.record(waiter)
	t.follow(next, behind)
	t.follow(copier, never)
	t.copy(copier, copied, there)
	lose()

	t.allGive(core.ErrDeviceLost, "behind a lost device's event", []call{
		{"Event.Wait", behind.Wait(t.ctx)},
		{"Stream.Fill", waiter.Fill(untouched, byte(1))},
		{"Stream.Sync", waiter.Sync(t.ctx)},
		{"a second Stream.Sync", waiter.Sync(t.ctx)},
		{"Stream.Sync of a stream that follows", next.Sync(t.ctx)},
		{"Stream.Sync of a copy", copier.Sync(t.ctx)},
		{"Stream.Copy", copier.Copy(copied, there)},
	})
	t.allGive(core.ErrDataLost, "that never ran", []call{
		{"reading a fill", core.Download(t.ctx, make([]byte, 8), filled)},
		{"reading a copy", core.Download(t.ctx, make([]byte, 8), copied)},
	})
	t.ok(t.dev.Err(), "the device that waited")
	t.expectFilled("a buffer whose fill was refused", untouched, byte(0))
	t.fill(waiter, filled, byte(2))
	t.sync(waiter)
	t.expectFilled("new work on a stream that waited for a lost device", filled, byte(2))

	u.recover()
	t.is(copier.Copy(copied, there), core.ErrDataLost, "a copy of another device's lost bytes")
	t.copy(copier, there, filled)
	t.sync(copier)
	u.expectFilled("a copy to a device that has recovered", there, byte(2))
}

func streamsDeviceIsLost(t *trial) {
	u, in, lose := t.losable()
	s, src, dst := u.stream(), u.alloc(8, core.Zeroed), u.alloc(8)
	var theirs []*core.Buffer
	for _, kind := range t.deviceKinds() {
		b := bufferOf(t, repeated(byte(1), 24), kind.options...)
		u.copy(s, b.View(0, 8), src)
		theirs = append(theirs, b)
	}
	u.sync(s)
	in.withhold(func() { u.record(s) })
	for _, b := range theirs {
		u.copy(s, b.View(8, 8), src)
		u.copy(s, dst, b.View(16, 8))
	}
	lose()

	for _, b := range theirs {
		t.is(core.Download(t.ctx, make([]byte, 24), b), core.ErrDeviceLost, "reading what a lost device was to write")
		same(t, "the lost ranges of a buffer that a lost device was to write", b.Lost(), []core.Range{{Offset: 8, Size: 8}})
		t.expectFilled("what a device wrote before it was lost", b.View(0, 8), byte(0))
		t.expectFilled("what a lost device was to read", b.View(16, 8), byte(1))
	}
	t.ok(t.dev.Err(), "the device whose buffers were to be copied")

	u.recover()
	t.is(s.Sync(t.ctx), core.ErrDeviceLost, "Stream.Sync after lost copies")
	for _, b := range theirs {
		u.copy(s, dst, b.View(16, 8))
		u.copy(s, b.View(8, 8), dst)
		t.expectFilled("copies after a recovery", b.View(8, 16), byte(1))
	}
}

func copiesOutliveATrap(t *trial) {
	t.need(driver.CapSharing)
	u, mine, theirs := t.doomed(), noise(4, peerSize), noise(5, peerSize)
	here, there := bufferOf(t, mine, core.Durable), bufferOf(u, theirs, core.Durable)
	t.ok(there.Seal(t.ctx), "Buffer.Seal")
	pulled, taken := t.alloc(peerSize), u.alloc(peerSize)
	s, taker, culprit, trap := t.stream(), u.stream(), u.stream(), u.builtin("trap")
	exchange := func() {
		t.copy(s, pulled, there)
		u.copy(taker, taken, here)
	}
	for range 4 {
		exchange()
	}
	u.launch(culprit, trap, line(1, 1))
	u.is(culprit.Sync(u.ctx), core.ErrDeviceLost, "Stream.Sync after a trap")
	if err := s.Sync(t.ctx); err == nil {
		expect(t, "a copy that ended before a trap was seen", pulled, theirs...)
	} else if !errors.Is(err, core.ErrDeviceLost) {
		t.ok(err, "Stream.Sync of copies from a device that has trapped")
	}
	t.ok(t.dev.Err(), "the device that did not trap")
	expect(t, "what a device read when it trapped", here, mine...)

	u.recover()
	t.fill(s, pulled, byte(0))
	exchange()
	expect(t, "a copy from a device that has recovered", pulled, theirs...)
	expect(u, "a copy by a device that has recovered", taken, mine...)
}

package ring

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/devmem-go/devmem/core/driver"
)

func join(t rapid.TB, p *Producer, farBell *os.File, size int64) (*Consumer, error) {
	fd, err := unix.Dup(int(p.Memory().Fd()))
	if err != nil {
		t.Fatal(err)
	}
	return NewConsumer(os.NewFile(uintptr(fd), "ring"), farBell, size)
}

type cleaner interface {
	rapid.TB
	Cleanup(func())
}

func newProducer(t cleaner) (*Producer, *os.File) {
	p, farBell, err := NewProducer()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Close() })
	return p, farBell
}

func newRing(t cleaner) (*Producer, *Consumer) {
	p, farBell := newProducer(t)
	c, err := join(t, p, farBell, Bytes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return p, c
}

// rung reports, without waiting, whether b has rung since it was last asked.
func rung(b *bell) (heard bool) {
	_ = b.conn.Control(func(fd uintptr) {
		n, _ := unix.Read(int(fd), b.heard[:])
		heard = n > 0
	})
	return heard
}

func TestHeaderIsFrozen(t *testing.T) {
	var h header
	got := [...]uintptr{
		unsafe.Offsetof(h.head), unsafe.Offsetof(h.wantCount), unsafe.Offsetof(h.wantTail), unsafe.Offsetof(h.tail),
		unsafe.Offsetof(h.count), unsafe.Offsetof(h.stopped), unsafe.Offsetof(h.asleep), unsafe.Offsetof(h.cause), unsafe.Sizeof(h),
	}
	if want := [...]uintptr{0, 128, 136, 256, 384, 392, 512, 4096, 65536}; got != want {
		t.Errorf("offsets %v, want %v", got, want)
	}
}

// The model is a queue of bytes, and a bell that rings only for what was asked.
func TestRingAgainstAModel(t *testing.T) {
	noise := make([]byte, 2*maxRecord)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	rapid.Check(t, func(t *rapid.T) {
		p, c := newRing(t)
		var written, flushed []byte
		var room int // that the producer has asked for
		var count, want uint64
		bell := func(t *rapid.T, due bool) {
			if rung(p.bell) != due {
				t.Fatalf("the bell rang: %v, want %v", !due, due)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				size := maxRecord - rapid.IntRange(0, maxRecord-1).Draw(t, "short of the largest")
				if room > 0 {
					t.Skip("the producer waits")
				}
				fits, err := p.Fits(size)
				if used := len(written) + len(flushed); err != nil || fits != (used+size <= Bytes) {
					t.Fatalf("Fits(%d) = %v, %v with %d used", size, fits, err, used)
				}
				if fits {
					record := noise[rapid.IntRange(0, maxRecord).Draw(t, "content"):][:size]
					p.Write(record)
					written = append(written, record...)
					return
				}
				p.Flush()
				p.WantRoom(size)
				flushed, written, room = append(flushed, written...), nil, size
			},
			"flush": func(*rapid.T) {
				p.Flush()
				flushed, written = append(flushed, written...), nil
			},
			"take": func(t *rapid.T) {
				if got, err := c.Take(nil); err != nil || !bytes.Equal(got, flushed) {
					t.Fatalf("took %d bytes (%v), which are not the %d flushed", len(got), err, len(flushed))
				}
				bell(t, room > 0)
				flushed, room = nil, 0
			},
			"want": func(t *rapid.T) {
				want = count + rapid.Uint64Range(0, 3).Draw(t, "ahead")
				p.WantCount(want)
			},
			"report": func(t *rapid.T) {
				old := count
				count += rapid.Uint64Range(1, 3).Draw(t, "finished")
				c.Report(count)
				bell(t, old < want && want <= count)
			},
			"": func(t *rapid.T) {
				if got, stopped := p.Progress(); got != count || stopped || c.Pending() != (len(flushed) > 0) || rung(c.bell) {
					t.Fatalf("count %d (want %d), stopped %v, pending %v with %d flushed", got, count, stopped, c.Pending(), len(flushed))
				}
			},
		})
	})
}

// Both sides sleep whenever they cannot go on, so one lost wake-up would hang them.
func TestNoWakeUpIsLost(t *testing.T) {
	p, c := newRing(t)
	defer time.AfterFunc(time.Minute, func() { c.Close() }).Stop()
	ended := make(chan struct{})
	defer func() { c.Close(); <-ended }() // Sleep reads dozeTime, which the next test may change
	go func() {
		defer close(ended)
		for taken := uint64(0); c.Sleep(func() {}) == nil; {
			data, err := c.Take(nil)
			if err != nil { // a closed ring can look pending
				return
			}
			if len(data) > 0 {
				taken += uint64(len(data))
				c.Report(taken)
			}
		}
	}()
	until := func(ready func() bool) {
		for !ready() {
			if err := p.Listen(); err != nil {
				t.Fatalf("never woken: %v", err)
			}
		}
	}

	random, record, sent := rand.New(rand.NewPCG(1, 1)), make([]byte, maxRecord), uint64(0)
	for range 5000 {
		size := 1 + random.IntN(maxRecord)>>random.IntN(8)
		if fits, _ := p.Fits(size); !fits {
			p.Flush()
			p.WantRoom(size)
			until(func() bool { fits, _ := p.Fits(size); return fits })
		}
		p.Write(record[:size])
		sent += uint64(size)
		if random.IntN(8) == 0 {
			p.Flush()
			p.WantCount(sent)
			until(func() bool { count, _ := p.Progress(); return count == sent })
		}
	}
}

func TestStopCarriesItsCause(t *testing.T) {
	for _, size := range []int{0, 5, headerBytes} {
		p, c := newRing(t)
		cause := bytes.Repeat([]byte{7}, size)
		c.Report(3)
		c.Stop(cause)
		count, stopped := p.Progress()
		if got := p.Cause(); count != 3 || !stopped || !rung(p.bell) || !bytes.Equal(got, cause[:min(size, 60<<10)]) {
			t.Errorf("a cause of %d bytes: count %d, stopped %v, %d bytes arrived", size, count, stopped, len(got))
		}
	}
}

func TestNeitherSideTrustsTheOthersPlace(t *testing.T) {
	for _, place := range []uint64{7, Bytes + 9, 1 << 63} {
		p, c := newRing(t)
		p.Write(make([]byte, 8))
		p.Flush()
		if _, err := c.Take(nil); err != nil {
			t.Fatal(err)
		}
		if fits, err := p.Fits(Bytes); !fits || err != nil {
			t.Fatalf("an empty ring: Fits = %v, %v", fits, err)
		}
		p.Write(make([]byte, 8))
		p.header.head.Store(place)
		p.header.tail.Store(place)
		if _, err := p.Fits(Bytes); err == nil {
			t.Errorf("the producer accepted a tail of %d", place)
		}
		if _, err := c.Take(nil); !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("a head of %d: %v", place, err)
		}
	}
}

func TestConsumerChecksTheSize(t *testing.T) {
	for _, size := range []int64{-Bytes, 0, 4096, Bytes - 8, 2 * Bytes, 1 << 62} {
		p, farBell := newProducer(t)
		if _, err := join(t, p, farBell, size); !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}

func TestCloseEndsSleepAndLeavesMethodsSafe(t *testing.T) {
	p, c := newRing(t)
	c.Report(1)
	woken := make(chan error)
	go func() { woken <- c.Sleep(func() {}) }()
	if err := p.Close(); err != nil {
		t.Fatal(err)
	}
	if err := <-woken; !errors.Is(err, io.EOF) {
		t.Errorf("Sleep: %v", err)
	}
	p.Write([]byte{1})
	p.Flush()
	if count, _ := p.Progress(); count != 0 || c.Pending() || p.Listen() == nil {
		t.Errorf("the closed end is still joined to the other: count %d", count)
	}
}

// Put and the long way take turns, over several laps of a ring that keeps filling up.
func TestPutSparesWhatIsUnread(t *testing.T) {
	p, c := newRing(t)
	rng := rand.New(rand.NewPCG(1, 2))
	var unread []byte
	direct := 0
	for i := range 20_000 {
		cmd := sample(driver.Op(1 + rng.IntN(int(driver.OpCopy2D))))
		if cmd.Op == driver.OpLaunch {
			cmd.Launch.Args = bytes.Repeat([]byte{byte(i)}, rng.IntN(4096))
		}
		record := encode(t, cmd)
		if len(record) > bound(&cmd) {
			t.Fatalf("%v: a record of %d bytes is over its bound of %d", cmd.Op, len(record), bound(&cmd))
		}
		if promised := p.HasRoom([]driver.Command{cmd}); p.Put(&cmd) != promised {
			t.Fatalf("command %d: HasRoom said %v, and Put the opposite", i, promised)
		} else if promised {
			direct++
		} else {
			if fits, _ := p.Fits(len(record)); !fits {
				p.Flush()
				if got, err := c.Take(nil); err != nil || !bytes.Equal(got, unread) {
					t.Fatalf("command %d: Take gave other bytes than were written; error %v", i, err)
				}
				unread = unread[:0]
			}
			p.Write(record)
		}
		unread = append(unread, record...)
	}
	if direct < 19_000 {
		t.Errorf("only %d commands went straight into the ring", direct)
	}
	if p.HasRoom(slices.Repeat([]driver.Command{sample(driver.OpCopy)}, Bytes/16)) {
		t.Error("HasRoom promised more than the ring holds")
	}
	if head := p.head; p.Put(&driver.Command{Op: 200}) || p.head != head {
		t.Error("Put took a command that has no record")
	}
}

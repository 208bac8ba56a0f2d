package plugins_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"github.com/devmem-go/devmem/backend/sim"
	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/internal/fault"
	"github.com/devmem-go/devmem/internal/spin"
	"github.com/devmem-go/devmem/plugins"
)

// patience bounds a wait for something that must happen.
const patience = 30 * time.Second

// roleVariable makes the test binary play one of roles instead of running tests.
const roleVariable = "PLUGINS_TEST_ROLE"

func TestMain(m *testing.M) {
	role := roles[os.Getenv(roleVariable)]
	if role.early != nil {
		role.early()
	}
	plugins.ServeSelf(map[string]driver.Backend{
		"sim": sim.Backend{}, "puppet": puppet{}, "sharer": sharerBackend{}, "instant": instant{}, "paced": instant{pace: 3500 * time.Nanosecond},
		"measured": measured, "uploading": uploading, "profiled": profiled{},
		"gpu-like": fault.Wrap(sim.Backend{}, fault.Hooks{Info: fault.Without(driver.CapDeclare, driver.CapOrderCheck)}),
	})
	if role.late != nil {
		role.late()
	}

	// A folder of our own shows what plugins leave behind, and no installed plugin
	// may stand in for one that a test expects to be missing.
	dir, err := os.MkdirTemp("", "t")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	os.Setenv("TMPDIR", dir)
	os.Setenv("PATH", "/usr/bin:/bin")
	os.Setenv("GORACE", "halt_on_error=1")
	_ = flag.Set("test.parallel", "6") // the parallel tests mostly wait
	m.Run()
}

func self(name string) plugins.Backend { return plugins.Backend{Name: name, Self: true} }

// must returns v, for a call that only a broken test or machine could fail.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got error %q, want one that matches %q", fmt.Sprint(err), kind)
	}
	for _, w := range words {
		if !strings.Contains(err.Error(), w) {
			t.Fatalf("error %q does not say %q", err, w)
		}
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func within(t testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

// untilAsleep outlasts the spinning and the naps.
const untilAsleep = spin.Budget + spin.DozeTime + 20*time.Millisecond

// brief is the context of a call that must not finish.
func brief(t testing.TB) context.Context { return within(t, untilAsleep) }

// overlapping counts the tests that are running beside others.
var overlapping atomic.Int32

// overlap lets a test that mostly waits run beside others like it in the quick tier.
// Its leaks cannot be told from their holdings there, so the full tier runs it alone.
func overlap(t *testing.T) {
	if testing.Short() {
		t.Parallel()
		overlapping.Add(1)
		t.Cleanup(func() { overlapping.Add(-1) })
	}
}

// noLeaks fails t if it leaves a goroutine, descriptor, mapping, folder or process.
func noLeaks(t testing.TB) {
	if overlapping.Load() > 0 {
		return
	}
	goroutines, before := goleak.IgnoreCurrent(), holdings(os.Getpid())
	t.Cleanup(func() {
		defer debug.SetGCPercent(debug.SetGCPercent(-1)) // finalizers would hide a leak
		var left []string
		defer func() {
			if len(left) > 0 {
				t.Errorf("left behind: %q", left)
			}
		}()
		eventually(t, "everything is given back", func() bool {
			left = slices.DeleteFunc(holdings(os.Getpid()), func(h string) bool { return slices.Contains(before, h) })
			if len(left) > 0 {
				time.Sleep(20 * time.Millisecond) // makes little garbage meanwhile
			}
			return len(left) == 0
		})
		eventually(t, "the goroutines have ended", func() bool {
			left = nil
			if err := goleak.Find(goroutines); err != nil {
				left = []string{err.Error()}
			}
			return left == nil
		})
	})
}

// holdings lists a process's sockets, pipes, shared memory and children, and the
// folders of all plugins.
func holdings(pid int) []string {
	held := socketFolders()
	for _, fd := range must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))) {
		target, _ := os.Readlink(fd)
		if strings.HasPrefix(target, "socket:") || strings.HasPrefix(target, "pipe:") ||
			strings.Contains(target, "memfd:") || strings.Contains(target, "pidfd") {
			held = append(held, filepath.Base(fd)+" "+target)
		}
	}
	for line := range strings.Lines(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))))) {
		if strings.Contains(line, "memfd:") {
			held = append(held, line)
		}
	}
	for _, list := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))) {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			held = append(held, "process "+child)
		}
	}
	return held
}

// holdsOnly waits until a process holds nothing that it did not hold before.
func holdsOnly(t testing.TB, pid int, before []string) {
	t.Helper()
	var left []string
	defer func() {
		if len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
	}()
	eventually(t, "the plugin holds nothing new", func() bool {
		left = slices.DeleteFunc(holdings(pid), func(h string) bool { return slices.Contains(before, h) })
		return len(left) == 0
	})
}

func heapInUse() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// resident returns how many bytes of a process are in memory.
func resident(pid int) int64 {
	pages := strings.Fields(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid)))))[1]
	return int64(must(strconv.Atoi(pages)) * os.Getpagesize())
}

func socketFolders() []string { return must(filepath.Glob(filepath.Join(os.TempDir(), "plugin-dir*"))) }

// state returns the letter that ps shows for a process, or "" if there is none.
func state(pid int) string {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return ""
	}
	return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[0]
}

// gone counts a zombie, since not every container reaps orphans.
func gone(pid int) bool { return slices.Contains([]string{"", "Z", "X"}, state(pid)) }

// A journal keeps what a logger is told.
type journal struct {
	mu      sync.Mutex
	entries []map[string]any
}

func (j *journal) logger(level hclog.Level) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Output: j, Level: level, JSONFormat: true})
}

func (j *journal) Write(line []byte) (int, error) {
	var entry map[string]any
	err := json.Unmarshal(line, &entry)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
	return len(line), err
}

// find returns the first entry with a message, or nil.
func (j *journal) find(message string) map[string]any {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, entry := range j.entries {
		if entry["@message"] == message {
			return entry
		}
	}
	return nil
}

func (j *journal) await(t testing.TB, message string) map[string]any {
	t.Helper()
	eventually(t, "the log says "+message, func() bool { return j.find(message) != nil })
	return j.find(message)
}

func (j *journal) pid() int { return int(j.find("plugin started")["pid"].(float64)) }

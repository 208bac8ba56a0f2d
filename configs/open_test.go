package configs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/devmem-go/devmem/backend/sim"
	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/core/driver"
)

func TestMain(m *testing.M) {
	playHost()
	ServeBuiltins()
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, variablePrefix) {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

// A gpu stands in for cuda, in this process. With no answer it is the simulator.
type gpu struct {
	sim.Backend
	answer func(context.Context) error
}

func (g gpu) Devices(ctx context.Context, req driver.DevicesRequest) ([]driver.Info, error) {
	if g.answer != nil {
		return nil, g.answer(ctx)
	}
	return g.Backend.Devices(ctx, req)
}

func (g gpu) Open(ctx context.Context, req driver.OpenRequest) (driver.Device, error) {
	if g.answer != nil {
		return nil, g.answer(ctx)
	}
	return g.Backend.Open(ctx, req)
}

func failingGPU(kind error) gpu {
	return gpu{answer: func(context.Context) error { return driver.Errorf(kind, "the GPU's reason") }}
}

func install(t *testing.T, g gpu) {
	before := builtins[preferred]
	builtins[preferred] = g
	t.Cleanup(func() { builtins[preferred] = before })
}

func mustOpen(t *testing.T, c *Config) *core.Device {
	t.Helper()
	dev, err := c.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dev.Close() })
	return dev
}

func TestChoice(t *testing.T) {
	for _, tt := range []struct {
		name   string
		gpu    gpu
		config Config
		want   string // the backend, or part of the error
		kind   error
		warns  bool
	}{
		{name: "a GPU answers", want: "cuda"},
		{name: "none answers", gpu: failingGPU(core.ErrNoDevice), want: "sim", warns: true},
		{name: "the driver is broken", gpu: failingGPU(core.ErrUnavailable), want: "the GPU's reason", kind: core.ErrUnavailable},
		{name: "the driver lacks memory", gpu: failingGPU(core.ErrOutOfMemory), want: "the GPU's reason", kind: core.ErrUnavailable},
		{name: "the driver gives no cause", gpu: failingGPU(core.ErrBackend), want: "the GPU's reason", kind: core.ErrUnavailable},
		{name: "the plugin dies", gpu: failingGPU(core.ErrDeviceLost), want: "the GPU's reason", kind: core.ErrUnavailable},
		{name: "sim lacks the device", gpu: failingGPU(core.ErrNoDevice), config: Config{Device: 1}, want: `backend "sim"`, kind: core.ErrUnavailable},
		{name: "an empty answer", gpu: gpu{answer: func(context.Context) error { return nil }}, want: "sim", warns: true},
		{name: "sim is named", config: Config{Backend: "sim"}, want: "sim"},
		{name: "cuda is named", gpu: failingGPU(core.ErrUnavailable), config: Config{Backend: "cuda"},
			want: `backend "cuda" is unavailable: `, kind: core.ErrUnavailable},
		{name: "cuda refuses its settings", gpu: failingGPU(core.ErrInvalid), want: "the GPU's reason", kind: core.ErrInvalid},
		{name: "cuda lacks the device", config: Config{Device: 1}, want: `backend "cuda"`, kind: core.ErrUnavailable},
		{name: "a negative device", config: Config{Device: -1}, want: "device -1", kind: core.ErrInvalid},
		{name: "a digest for no plugin", config: Config{PluginSHA256: strings.Repeat("0", 64)}, want: "plugin_sha256", kind: core.ErrInvalid},
		{name: "a digest for sim", config: Config{Backend: "sim", PluginSHA256: strings.Repeat("0", 64)}, want: "built in", kind: core.ErrInvalid},
		{name: "an unknown name", config: Config{Backend: "nonesuch"}, want: `"cuda"`, kind: core.ErrUnavailable},
	} {
		t.Run(tt.name, func(t *testing.T) {
			install(t, tt.gpu)
			var log bytes.Buffer
			c := tt.config
			c.InProcess, c.Logger = true, hclog.New(&hclog.LoggerOptions{Output: &log})
			memory := map[string]int64{"cuda": 1 << 30, "sim": 2 << 30} // tells the open devices apart
			c.Settings = map[string]map[string]any{"cuda": {"memory": memory["cuda"]}, "sim": {"memory": memory["sim"]}}

			b, err := c.Select(t.Context())
			if tt.kind != nil {
				wantError(t, err, tt.kind, tt.want)
				_, err = c.Open(t.Context())
				wantError(t, err, tt.kind, tt.want)
				return
			}
			if err != nil || b.Name != tt.want || (b.Note == "") != (c.Backend != "") {
				t.Fatalf("Select gave %+v, %v; want %s, with a note unless it was named", b, err, tt.want)
			}
			if got := mustOpen(t, &c).Info().Memory; got != memory[tt.want] {
				t.Errorf("Open gave a device of %d bytes, which is not %s", got, tt.want)
			}
			if strings.Contains(log.String(), "using the simulator") != tt.warns {
				t.Errorf("the log is %q; want a warning: %v", &log, tt.warns)
			}
		})
	}
}

func TestASilentBackendIsUnavailableUnlessTheCallerGaveUp(t *testing.T) {
	install(t, gpu{answer: func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}})
	c := &Config{InProcess: true}
	wantError(t, c.builtin(preferred).ask(t.Context(), time.Millisecond), core.ErrUnavailable, "did not list its devices")

	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if b, err := c.Select(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Select gave %+v, %v; want the context's error", b, err)
	}
	if all, err := c.Backends(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Backends gave %v, %v; want the context's error", all, err)
	}
}

func TestOpenDevices(t *testing.T) {
	c := &Config{Backend: "sim", Device: 1, InProcess: true}
	devs, err := c.OpenDevices(t.Context(), 2)
	if err != nil {
		t.Fatal(err)
	}
	for i, dev := range devs {
		if err := dev.Close(); err != nil || dev.Info().Index != 1+i {
			t.Errorf("device %d has the index %d, and closes with %v", i, dev.Info().Index, err)
		}
	}
	c.Settings = map[string]map[string]any{"sim": {"devices": 2}}
	if _, err := c.OpenDevices(t.Context(), 2); !errors.Is(err, core.ErrUnavailable) || !strings.Contains(err.Error(), "no device 2") {
		t.Errorf("with too few the error is %v", err)
	}
	if _, err := c.OpenDevices(t.Context(), 0); !errors.Is(err, core.ErrInvalid) {
		t.Errorf("for none the error is %v", err)
	}
}

func TestOpenDevicesDividesTheDefaultPinnedLimit(t *testing.T) {
	total := func(limit int64, count int) (sum int64) {
		devs, err := (&Config{Backend: "sim", InProcess: true, PinnedLimit: limit}).OpenDevices(t.Context(), count)
		if err != nil {
			t.Fatal(err)
		}
		for _, dev := range devs {
			defer dev.Close()
			sum += dev.Memory().Pinned.Limit
		}
		return sum
	}
	if one, three := total(0, 1), total(0, 3); three > one || three < one-3 {
		t.Errorf("three devices may pin %d bytes between them, and one alone %d", three, one)
	}
	if got := total(1<<20, 3); got != 3<<20 {
		t.Errorf("three devices with a limit of 1 MiB each may pin %d bytes", got)
	}
}

func TestMemoryLimitReachesTheDevice(t *testing.T) {
	t.Setenv("MEMCTL_BACKEND", "sim")
	t.Setenv("MEMCTL_SETTINGS", `{"sim": {"memory": "1GiB"}}`)
	for limit, want := range map[string]error{"none": nil, "80%": nil, "25%": core.ErrOutOfMemory, "256 mib": core.ErrOutOfMemory} {
		t.Setenv("MEMCTL_MEMORY_LIMIT", limit)
		if _, err := mustOpen(t, mustLoad(t, nil)).Alloc(t.Context(), 512<<20); !errors.Is(err, want) {
			t.Errorf("512 MiB under a limit of %s gave %v, want %v", limit, err, want)
		}
	}
}

func TestBuiltinsArePluginsUnlessTheHostSaysOtherwise(t *testing.T) {
	check := func(c Config, wantPlugin bool) {
		t.Helper()
		var log bytes.Buffer
		c.Backend, c.Logger = "sim", hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Debug})
		b, err := c.Select(t.Context())
		if err != nil || b.InProcess == wantPlugin || strings.Contains(log.String(), "plugin started") != wantPlugin {
			t.Errorf("got %+v, %v and the log %q; want a plugin: %v", b, err, &log, wantPlugin)
		}
	}
	check(Config{}, runtime.GOOS == "linux")
	check(Config{InProcess: true}, false)
}

func TestSettingsForOtherBackends(t *testing.T) {
	t.Setenv("MEMCTL_SETTINGS", `{"simm": {}}`)
	_, err := Load(nil)
	wantError(t, err, core.ErrInvalid, `MEMCTL_SETTINGS: unknown backend "simm": did you mean "sim"?`)

	t.Setenv("MEMCTL_BACKEND", filepath.Join(t.TempDir(), "memctl-backend-simm"))
	mustLoad(t, nil)

	t.Setenv("MEMCTL_BACKEND", "sim")
	t.Setenv("MEMCTL_SETTINGS", `{"elsewhere": {}}`)
	var log bytes.Buffer
	c := mustLoad(t, nil)
	c.InProcess, c.Logger = true, hclog.New(&hclog.LoggerOptions{Output: &log})
	if _, err := c.Select(t.Context()); err != nil || !strings.Contains(log.String(), "elsewhere") {
		t.Errorf("got %v and the log %q; want only a warning", err, &log)
	}
}

func TestALogEntryIsOneLineOfText(t *testing.T) {
	var out bytes.Buffer
	hclog.New(&hclog.LoggerOptions{Output: logWriter{&out}, DisableTime: true}).Warn("é \"q\" \x1b[2J\x9b\u009b\r\nforged")
	if want := "[WARN]  é \"q\" \\x1b[2J\\x9b\\u009b\\r\\nforged\n"; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
}

func TestPoolKeysReachTheDevice(t *testing.T) {
	c := mustLoad(t, &Sources{File: writeFile(t, "c.yaml",
		"{backend: sim, in_process: true, memory_limit: 64MiB, pinned_limit: 8MiB, idle_limit: 1, profile: true}")})
	dev := mustOpen(t, c)
	if m := dev.Memory(); m.Device.Limit != 64<<20 || m.Pinned.Limit != 8<<20 {
		t.Errorf("the limits are %v", m)
	}
	b, err := dev.Alloc(t.Context(), 4<<20)
	if err != nil {
		t.Fatal(err)
	}
	if sites := dev.LiveBuffers(); len(sites) != 1 || len(sites[0].Stack) == 0 {
		t.Errorf("the live buffers are %+v, want one with a stack", sites)
	}
	if err := b.Free(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); dev.Memory().Device.Reserved > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("idle memory stays: %v", dev.Memory())
		}
	}
}

func TestTheLowerOfLimitAndFractionHolds(t *testing.T) {
	for limit, want := range map[int64]int64{64 << 20: 64 << 20, 512 << 20: 256 << 20} {
		dev := mustOpen(t, &Config{
			Backend: "sim", InProcess: true, MemoryLimit: limit, MemoryFraction: 0.25,
			Settings: map[string]map[string]any{"sim": {"memory": "1GiB"}},
		})
		if got := dev.Memory().Device.Limit; got != want {
			t.Errorf("%d bytes and a quarter of 1 GiB give a limit of %d, want %d", limit, got, want)
		}
	}
}

func TestSpareReachesTheDevice(t *testing.T) {
	dev := mustOpen(t, mustLoad(t, &Sources{File: writeFile(t, "c.yaml", "{backend: sim, in_process: true, spare: true}")}))
	for deadline := time.Now().Add(time.Minute); !dev.Recoveries().SpareReady; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("there is no spare")
		}
	}
}

func TestWatchdogReachesTheDevice(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dev := mustOpen(t, mustLoad(t, &Sources{File: writeFile(t, "c.yaml", "{backend: sim, in_process: true, watchdog: 200ms}")}))
	stamp, err1 := dev.Alloc(ctx, 8)
	stream, err2 := dev.NewStream(ctx)
	module, err3 := dev.Builtins(ctx)
	spin, err4 := module.Kernel("spin")
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		t.Fatal(err)
	}
	one := core.Dim{X: 1}
	if err := stream.Launch(spin, core.Shape{Grid: one, Block: one}, uint64(time.Hour), stamp); err != nil {
		t.Fatal(err)
	}
	wantError(t, stream.Sync(ctx), core.ErrDeviceLost, "watchdog")
}

func TestOnlyThePluginWithTheDigestIsRun(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("plugins need Linux")
	}
	exe, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	script := func(name string) []byte {
		return fmt.Appendf(nil, "#!/bin/sh\n: >%q\nDEVMEM_PLUGIN_NAME=sim exec %q\n", filepath.Join(dir, name+" ran"), exe)
	}
	for _, name := range []string{"right", "wrong"} {
		if err := os.WriteFile(filepath.Join(dir, pluginPrefix+name), script(name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	install(t, gpu{})
	t.Setenv("PATH", "")
	t.Setenv("MEMCTL_PLUGIN_DIRS", dir)
	t.Setenv("MEMCTL_PLUGIN_SHA256", fmt.Sprintf("%x", sha256.Sum256(script("right"))))
	t.Setenv("MEMCTL_BACKEND", "right")
	c := mustLoad(t, nil)
	mustOpen(t, c)

	c.Backend = "wrong"
	_, err = c.Open(t.Context())
	wantError(t, err, core.ErrUnavailable, "SHA-256", c.PluginSHA256)
	c.InProcess = true
	if _, err := c.Backends(t.Context()); err != nil {
		t.Fatal(err)
	}
	if ran, _ := filepath.Glob(filepath.Join(dir, "* ran")); len(ran) != 1 || filepath.Base(ran[0]) != "right ran" {
		t.Errorf("these ran: %q", ran)
	}
}

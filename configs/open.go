package configs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/internal/shm"
	"github.com/devmem-go/devmem/internal/text"
)

// Open opens the device that the MEMCTL_* variables describe, with the file that
// MEMCTL_CONFIG names. It is [Load] with no sources, and then [Config.Open].
func Open(ctx context.Context) (*core.Device, error) {
	c, err := Load(nil)
	if err != nil {
		return nil, err
	}
	return c.Open(ctx)
}

// Open opens the configured device, of the backend that [Config.Select] would
// return. It logs a warning if it falls back to the simulator.
func (c *Config) Open(ctx context.Context) (*core.Device, error) {
	devs, err := c.OpenDevices(ctx, 1)
	if err != nil {
		return nil, err
	}
	return devs[0], nil
}

// OpenDevices is [Config.Open] for count devices, from the configured one on. It opens them
// at once, and all or none. The simulator has as many as that takes, unless its settings say.
//
// A PinnedLimit that is set holds for each device, within the total that [core.Options] describes.
// The default is divided equally between them.
func (c *Config) OpenDevices(ctx context.Context, count int) ([]*core.Device, error) {
	if count < 1 || count > maxOpen {
		return nil, driver.Errorf(core.ErrInvalid, "%d devices are not from 1 to %d", count, maxOpen)
	}
	b, err := c.choose(ctx)
	if err != nil {
		return nil, err
	}
	if c.Backend == "" && b.Name == fallback {
		b.Options.Logger.Warn("using the simulator: " + b.Note)
	}
	if b.Name == fallback && count > 1 {
		settings := map[string]any{"devices": c.Device + count}
		maps.Copy(settings, b.Options.Settings)
		b.Options.Settings = settings
	}
	if c.PinnedLimit == 0 && count > 1 {
		b.Options.PinnedLimit = shm.DefaultPinned(shm.Capacity()) / int64(count)
	}
	devs, errs := make([]*core.Device, count), make([]error, count)
	var opening sync.WaitGroup
	for i := range devs {
		opts := *b.Options
		opts.Device += i
		opening.Go(func() { devs[i], errs[i] = core.Open(ctx, b.Driver, &opts) })
	}
	opening.Wait()
	if err := cmp.Or(errs...); err != nil {
		for _, dev := range devs {
			_ = dev.Close() // err says more
		}
		return nil, c.explain(b, err)
	}
	return devs, nil
}

const maxOpen = 64

// Select returns the backend to use, having seen that it has the configured
// device. A backend that was named is never replaced by another. With none named
// it is cuda, unless the machine has no NVIDIA driver or no GPU: then it is sim.
//
// The error matches core.ErrInvalid for settings that the backend refuses, and
// core.ErrUnavailable for a backend or device that is missing or fails.
func (c *Config) Select(ctx context.Context) (*Backend, error) {
	b, err := c.choose(ctx)
	if err != nil {
		return nil, err
	}
	if b.Devices == nil {
		if err := b.ask(ctx, answerTime); err != nil {
			return nil, c.explain(b, err)
		}
	}
	if c.Device >= len(b.Devices) {
		return nil, driver.Errorf(core.ErrUnavailable, "backend %q has no device %d: it has %d, numbered from 0",
			b.Name, c.Device, len(b.Devices))
	}
	return b, nil
}

// choose starts a backend only if it must, since waking a GPU's driver is slow.
func (c *Config) choose(ctx context.Context) (*Backend, error) {
	if c.Device < 0 {
		return nil, driver.Errorf(core.ErrInvalid, "device %d is negative", c.Device)
	}
	if unused, _ := c.unusedSettings(); len(unused) > 0 {
		c.logger().Warn("there are settings for backends that were not found", "backends", strings.Join(unused, ", "))
	}
	if c.PluginSHA256 != "" && (c.Backend == "" || linked(c.Backend) != nil) {
		return nil, driver.Errorf(core.ErrInvalid, "%s: backend %q is built in, so there is no plugin file to check: name the plugin, or its path",
			c.origins[digestKey].of(digestKey), cmp.Or(c.Backend, automatic))
	}
	if c.Backend != "" {
		return c.named()
	}
	b := c.builtin(preferred)
	err := b.Err
	if err == nil {
		err = b.ask(ctx, answerTime)
	}
	// A plugin that is missing or fails says nothing of whether the machine has a GPU.
	if (b.Err != nil || b.Path != "") && err != nil && !errors.Is(err, core.ErrNoDevice) {
		noDevice := probe(ctx)
		err = cmp.Or(ctx.Err(), noDevice, err)
	}
	switch {
	case err == nil:
		b.Note = "no backend was named, and a GPU answered"
	case errors.Is(err, core.ErrNoDevice):
		b = c.builtin(fallback)
		b.Note = fmt.Sprintf("no backend was named, and no GPU answered (%v)", err)
	default:
		return nil, c.explain(b, err)
	}
	return b, nil
}

// explain adds to a backend's error which backend it is, or where the settings
// that it may have refused were set.
func (c *Config) explain(b *Backend, err error) error {
	invalid := errors.Is(err, core.ErrInvalid) && !errors.Is(err, core.ErrUnavailable)
	switch {
	case invalid && len(b.Options.Settings) > 0:
		return fmt.Errorf("backend %q (with %s): %w", b.Name, c.origins[settingsKey].of(settingsKey), err)
	case invalid, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("backend %q: %w", b.Name, err)
	}
	return unavailable(b.Name, err)
}

// unusedSettings returns the names under settings that no backend here has, and
// the names that some backend has.
func (c *Config) unusedSettings() (unused, known []string) {
	for _, name := range slices.Sorted(maps.Keys(c.Settings)) {
		if builtins[name] != nil || strings.EqualFold(name, nameOf(c.Backend)) {
			continue
		}
		if known == nil {
			for _, backend := range c.BackendNames() {
				known = append(known, strings.ToLower(backend))
			}
		}
		if !slices.Contains(known, name) {
			unused = append(unused, name)
		}
	}
	return unused, known
}

// checkSettings refuses a misspelt backend. It lets other names pass, since one
// file may serve machines that have different plugins.
func (c *Config) checkSettings() error {
	unused, known := c.unusedSettings()
	for _, name := range unused {
		if guess := nearest(name, known); guess != "" {
			return fmt.Errorf("%s: unknown backend %s: did you mean %q?", c.origins[settingsKey].of(settingsKey), text.Quote(name), guess)
		}
	}
	return nil
}

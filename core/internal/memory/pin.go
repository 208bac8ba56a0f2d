package memory

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/pool"
	"github.com/devmem-go/devmem/internal/shm"
)

// Pin makes a segment of pinned memory. The size is a multiple of the page size.
func Pin(ctx context.Context, dev driver.Device, size int64) (*pool.Segment, error) {
	host, err := shm.New("devmem-pinned", size)
	if err != nil {
		return nil, driver.Errorf(driver.ErrOutOfMemory, "no host memory for %d bytes: %w", size, err)
	}
	buf, err := dev.Alloc(ctx, driver.AllocRequest{Size: size, Host: &driver.HostMemory{Bytes: host.Bytes, File: host.File}})
	if err != nil {
		return nil, errors.Join(err, host.Close())
	}
	return &pool.Segment{Buffer: buf, Info: driver.BufferInfo{Size: size, Address: buf.Info().Address}, Host: host}, nil
}

// pinnedByDefault is how much the devices that share a pinned limit have reserved between them.
var pinnedByDefault atomic.Int64

// pinShared is Pin for one of those devices.
func pinShared(ctx context.Context, dev driver.Device, size, limit int64) (s *pool.Segment, err error) {
	refund := sync.OnceFunc(func() { pinnedByDefault.Add(-size) })
	if total := pinnedByDefault.Add(size); total > limit {
		refund()
		return nil, driver.Errorf(driver.ErrOutOfMemory, "the devices of this process share the default pinned limit, and have reserved %d bytes of it: Trim the others, or set PinnedLimit", total-size)
	}
	if s, err = Pin(ctx, dev, size); err != nil {
		refund()
		return nil, err
	}
	s.Unmapped = refund
	return s, nil
}

// Release hands a segment back. Host memory that the device may still touch
// stays mapped.
func Release(s *pool.Segment) error {
	err := s.Buffer.Close()
	if err != nil && s.Host != nil {
		return err
	}
	return errors.Join(err, s.Discard())
}

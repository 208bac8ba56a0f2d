package memory

import (
	"context"
	"errors"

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

// Release hands a segment back. Host memory that the device may still touch
// stays mapped.
func Release(s *pool.Segment) error {
	err := s.Buffer.Close()
	if err != nil && s.Host != nil {
		return err
	}
	return errors.Join(err, s.Discard())
}

package conn

import (
	"errors"
	"sync/atomic"

	"github.com/devmem-go/devmem/core/internal/errs"
)

// A Binding ties a description to the object that a connection's backend has made of it.
// The zero value is unbound. It is safe for concurrent use.
type Binding[T any] struct{ bound atomic.Pointer[Bound[T]] }

// A Bound is a backend's object, and the connection that it belongs to.
type Bound[T any] struct {
	Conn   *Conn
	Object T
}

// Bind replaces any earlier binding.
func (b *Binding[T]) Bind(c *Conn, object T) { b.bound.Store(&Bound[T]{c, object}) }

// Get returns the latest binding, or nil.
func (b *Binding[T]) Get() *Bound[T] { return b.bound.Load() }

// Admits checks that a handle which is bound to other, or with nil to nothing, is of c's device.
func (c *Conn) Admits(other *Conn, noun string) error {
	switch {
	case other == nil:
		return errs.Invalid("the %s is nil or a zero value", noun)
	case other.connector != c.connector:
		return errs.Invalid("the %s belongs to another device", noun)
	}
	return nil
}

// Device returns the connector that c is of.
func (c *Conn) Device() *Connector { return c.connector }

// Current returns the latest connection of c's device.
func (c *Conn) Current() *Conn { return c.connector.Current() }

// Retire notes that the memory of a lost connection has left the pools.
func (c *Conn) Retire() { c.retired.Store(true) }

// Retired reports whether Retire has been called.
func (c *Conn) Retired() bool { return c.retired.Load() }

// An Attachment names state that another package keeps on each connection. If *T has a method
// Detach() error, that is called once the backend's device is closed and the last Enter has ended.
type Attachment[T any] struct{ slot int }

// maxAttachments is how many there may be.
const maxAttachments = 4

var attachments int

// NewAttachment is for the initialiser of a package's variable.
func NewAttachment[T any]() Attachment[T] {
	attachments++
	return Attachment[T]{attachments - 1}
}

// On returns the one T that belongs to c. It may call create, which takes nothing from the
// backend, and drop the result.
func (l Attachment[T]) On(c *Conn, create func(*Conn) *T) *T {
	slot := &c.attachments[l.slot]
	if attached, ok := slot.Load().(*T); ok {
		return attached
	}
	slot.CompareAndSwap(nil, create(c))
	return slot.Load().(*T)
}

// Peek returns the T that belongs to c, or nil if there is none yet.
func (l Attachment[T]) Peek(c *Conn) *T {
	attached, _ := c.attachments[l.slot].Load().(*T)
	return attached
}

func (c *Conn) detachAll() (err error) {
	for i := range c.attachments {
		if attached, ok := c.attachments[i].Load().(interface{ Detach() error }); ok {
			err = errors.Join(err, attached.Detach())
		}
	}
	return err
}

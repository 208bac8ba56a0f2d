package wire

import (
	"encoding/json"
	"os"
	"time"
)

// version changes with the meaning of any message. Each end refuses another.
const version = 1

// An Op is the kind of a message.
type Op string

// The package's comment says who sends each.
const (
	List    Op = "list"
	Drop    Op = "drop"
	Evict   Op = "evict"
	Attach  Op = "attach"
	Claim   Op = "claim"
	Keep    Op = "keep"
	Alive   Op = "alive"
	Load    Op = "load"
	Kept    Op = "kept"
	Done    Op = "done"
	Refused Op = "refused"
)

// A Message has the fields that its Op needs.
type Message struct {
	Op      Op      `json:"op"`
	Reason  string  `json:"reason,omitempty"`
	ID      string  `json:"id,omitempty"`
	Device  string  `json:"device,omitempty"`
	Bytes   int64   `json:"bytes,omitempty"`
	Entry   Entry   `json:"entry,omitzero"`
	Entries []Entry `json:"entries,omitempty"`

	// Tensors is a list of [Tensor], which the keeper stores unread.
	Tensors json.RawMessage `json:"tensors,omitempty"`

	// Descriptors are those of an entry's segments. They stay the sender's, and the receiver closes its own.
	Descriptors []*os.File `json:"-"`
}

// An Entry describes one load on one device.
type Entry struct {
	Key      string  `json:"key"` // equal keys mean equal bytes on the same device
	Path     string  `json:"path"`
	Device   string  `json:"device"` // its UUID
	Files    []File  `json:"files"`
	Segments []int64 `json:"segments"` // their sizes on the device
	Tensors  int     `json:"tensors"`
	Ranks    []int   `json:"ranks,omitempty"` // that its tensors are slices for

	// The keeper sets the rest.
	ID       string    `json:"id"` // of this memory: a later load with the same key has another
	Users    int       `json:"users"`
	Loading  bool      `json:"loading"`
	LastUsed time.Time `json:"last_used"`
}

// Size returns the bytes that the entry takes of its device.
func (e *Entry) Size() (size int64) {
	for _, n := range e.Segments {
		size += n
	}
	return size
}

// A File is one version of one of a model's files.
type File struct {
	Name     string `json:"name"` // as it was opened, from the folder of the first file
	Path     string `json:"path"` // absolute, with no symbolic link
	Device   uint64 `json:"device"`
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"` // in nanoseconds
	Changed  int64  `json:"changed"`
	Checksum string `json:"checksum,omitempty"` // of a file that is on no local disk, whose times can hide a write
}

// A Tensor says where one lies, for a client that reads no model files.
type Tensor struct {
	Name    string  `json:"name"`
	Type    string  `json:"type"`
	Shape   []int64 `json:"shape"`
	Segment int     `json:"segment"`
	Offset  int64   `json:"offset"`
	Size    int64   `json:"size"`
}

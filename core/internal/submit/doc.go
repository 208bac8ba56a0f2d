// Package submit is the one path by which commands reach a backend: validate, admit, check
// order, hand over, commit. A command that the backend is sure to take may be committed first.
// It also keeps the descriptions of what commands name, other than memory: streams, modules and graphs.
//
// It may touch the backend's streams, modules and graphs. It leaves every lifetime to package
// memory, and never reads or writes a buffer's bytes, apart from the words of its own that
// the device writes for timed events and error flags.
//
// Each [Queue] has a gate that admits one caller at a time. The [Scheduler]'s lock guards the
// list of queues and what is kept to find bugs, so a command takes it only on such a device.
package submit

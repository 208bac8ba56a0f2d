// Package plugins runs a backend in a process of its own, so that a fault in a
// GPU driver loses a device and not the program.
//
// A host passes a [Backend] to core.Open. A plugin is a program whose main calls
// [Serve], installed as memctl-backend-NAME where [Find] looks. A host that calls
// [ServeSelf] is its own plugin, and ships as one binary.
//
// # Cost
//
// Only rare calls, such as opening the device, allocating a segment and loading a
// module, go through gRPC. Commands and their completion cross in shared memory,
// with no system call while both sides are awake, and both processes map the same
// pinned memory. If there are cores to spare, a few waiters spin and then nap, for
// 52 ms in all. After that, and otherwise, a waiter holds no thread.
//
// # Life of a plugin
//
// Each open device has one process, which ends when the device is closed or the
// host dies. If it crashes, is killed or stays stopped, the device is lost, and the
// error gives the signal or exit status and the end of the plugin's stderr. Closing
// a device that is lost or has unfinished work kills its plugin at once. What the
// backend logs reaches the host's logger.
//
// A plugin is not a sandbox: it runs with the rights of the host, and inherits
// its environment.
//
// Plugins need Linux. Elsewhere the package builds, and answers ErrUnavailable.
package plugins

// Package limits reads what the system allows this process, and divides its descriptors.
//
// A quarter of the descriptors is for the HTTP server's connections and half is for
// commands. The rest stays free for stores, queues and whatever else the program opens.
package limits

// Connections returns how many descriptors an HTTP server may hold.
func Connections() int { return descriptors() / 4 }

// CommandDescriptors returns how many descriptors all commands together may hold.
func CommandDescriptors() int { return descriptors() / 2 }

// plenty stands for no limit.
const plenty = 1 << 20

// Package limits reads what the system allows this process, and divides its descriptors.
//
// Half of the descriptors are for commands, a quarter for the HTTP server's connections and an
// eighth for calls to URLs. The rest stay free for stores, queues and whatever else the program opens.
package limits

// Connections returns how many descriptors an HTTP server may hold.
func Connections() int { return descriptors() / 4 }

// CommandDescriptors returns how many descriptors all commands together may hold.
func CommandDescriptors() int { return descriptors() / 2 }

// Calls returns how many calls to URLs may be in progress.
func Calls() int { return max(descriptors()/8, 1) }

// plenty stands for no limit.
const plenty = 1 << 20

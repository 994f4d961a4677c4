package limits

import (
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// FreeTasks returns how many more processes and threads may start, by the
// tighter of the user's limit and those of this process's control groups.
func FreeTasks() int { return min(freeForUser(), freeInControlGroups()) }

func freeForUser() int {
	var limit unix.Rlimit
	if os.Getuid() == 0 || unix.Getrlimit(unix.RLIMIT_NPROC, &limit) != nil || limit.Cur >= plenty {
		return plenty
	}
	// Counting the user's tasks is slow, and needless while the whole system's are few.
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) == nil && int(limit.Cur) > 8192+int(system.Procs) {
		return int(limit.Cur) - int(system.Procs)
	}
	free := int(limit.Cur)
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		var stat syscall.Stat_t
		if syscall.Stat(process+"/task", &stat) == nil && int(stat.Uid) == os.Getuid() {
			free -= max(int(stat.Nlink)-2, 1) // the folder has a link for each thread
		}
	}
	return free
}

func freeInControlGroups() int {
	free := plenty
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		// Version 2 names no controller, and version 1 mounts each in its own folder.
		if len(fields) != 3 || fields[1] != "" && fields[1] != "pids" {
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			folder := path.Join("/sys/fs/cgroup", fields[1], group)
			if limit, ok := readNumber(folder + "/pids.max"); ok {
				current, _ := readNumber(folder + "/pids.current")
				free = min(free, limit-current)
			}
			if group == "/" {
				break
			}
		}
	}
	return free
}

func readNumber(file string) (int, bool) {
	content, _ := os.ReadFile(file)
	n, err := strconv.Atoi(strings.TrimSpace(string(content)))
	return n, err == nil
}

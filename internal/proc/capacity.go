package proc

import (
	"runtime"
	"sync"
	"time"

	"github.com/subscriber/subscriber/internal/limits"
)

const (
	// descriptorsEach covers a command's three pipes, its lifeline, its process handles and its spool.
	descriptorsEach = 8
	// tasksEach is the least room that a command gets for its own processes and threads.
	tasksEach = 8
	// With ampleTasksEach free for each command, their real use is not measured.
	ampleTasksEach = 64
	lowTaskLimit   = 8192

	measureEvery = 100 * time.Millisecond
	// ceilingLasts is how long a command that could not fork keeps the number of commands down.
	ceilingLasts = 30 * time.Second
)

// A capacity estimates how many commands can run at once.
type capacity struct {
	measured      time.Time
	byDescriptors int
	byTasks       int
	tasks         int // that commands may use, measured while none ran
	threads       int // started for the runtime in advance

	ceiling      int // after a command could not fork
	ceilingUntil time.Time
}

// limit returns the capacity, given how many commands run, and what sets it. One command always fits.
func (c *capacity) limit(running int) (n int, resource string) {
	now := time.Now()
	if now.Sub(c.measured).Abs() >= measureEvery {
		c.measure(running)
		c.measured = now
	}
	byTasks := c.byTasks
	if now.Before(c.ceilingUntil) {
		byTasks = min(byTasks, c.ceiling)
	}
	if byTasks < c.byDescriptors {
		return max(byTasks, 1), "the limit on processes (ulimit -u, TasksMax or pids.max)"
	}
	return max(c.byDescriptors, 1), "the limit on open files (ulimit -n or LimitNOFILE)"
}

func (c *capacity) measure(running int) {
	c.byDescriptors = limits.CommandDescriptors() / descriptorsEach
	if running > 0 && !c.tight(running) {
		return
	}
	free := c.freeTasks()
	if running == 0 || free > c.tasks {
		c.tasks = free
	}
	each := tasksEach
	if running > 0 {
		each = max(each, 2*(c.tasks-free)/running) // twice, since some have yet to fork
	}
	c.byTasks = c.tasks / each
}

// freeTasks returns the processes and threads that commands may still start.
func (c *capacity) freeTasks() int {
	// The Go runtime ends the program when it cannot start a thread. Under a low limit it gets
	// its threads before commands can take their room, and it never gives one back.
	reserve := 16 + 2*runtime.GOMAXPROCS(0)
	free := limits.FreeTasks()
	if c.threads == 0 && free < lowTaskLimit {
		c.threads = max(min(reserve, free/4), 1)
		startThreads(c.threads)
		free = limits.FreeTasks()
	}
	return free - max(reserve-c.threads, tasksEach)
}

// startThreads leaves the runtime with n idle threads or more.
func startThreads(n int) {
	var locked, unlocked sync.WaitGroup
	locked.Add(n)
	for range n {
		unlocked.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	unlocked.Wait()
}

// tight reports whether so many commands could run out of processes.
func (c *capacity) tight(running int) bool { return running*ampleTasksEach > c.tasks }

// halve lowers the capacity for a while.
func (c *capacity) halve(running int) {
	if time.Now().After(c.ceilingUntil) || running/2 < c.ceiling {
		c.ceiling = running / 2
	}
	c.ceilingUntil = time.Now().Add(ceilingLasts)
}

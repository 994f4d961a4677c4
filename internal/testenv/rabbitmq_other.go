//go:build !linux

package testenv

import "syscall"

func rabbitProcAttr() *syscall.SysProcAttr { return nil }

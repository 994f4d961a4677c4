//go:build !linux

package testenv

import "syscall"

func postgresAccount(...string) (*syscall.SysProcAttr, error) { return nil, nil }

package jsonnet

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
)

// listeningState is the state column of /proc/net/PROTOCOL for a socket that waits for peers.
var listeningState = map[string]string{"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}

func portListening(c call) (any, error) {
	protocol := strings.ToLower(c.text(0))
	state, ok := listeningState[protocol]
	if !ok {
		return nil, fmt.Errorf("protocol must be tcp, tcp6, udp or udp6, not %q", c.text(0))
	}
	// A port from env() is a string.
	port, err := strconv.ParseUint(fmt.Sprint(c.args[1]), 10, 16)
	if err != nil || port == 0 {
		return nil, errors.New("port must be a whole number from 1 to 65535")
	}
	if runtime.GOOS != "linux" {
		return nil, errors.New("works only on Linux")
	}
	table, err := os.Open("/proc/net/" + protocol)
	if err != nil {
		return nil, err
	}
	defer table.Close()
	suffix := fmt.Sprintf(":%04X", port)
	rows := bufio.NewScanner(table)
	for rows.Scan() {
		columns := strings.Fields(rows.Text())
		if len(columns) > 3 && strings.HasSuffix(columns[1], suffix) && columns[3] == state {
			return true, nil
		}
	}
	return false, rows.Err()
}

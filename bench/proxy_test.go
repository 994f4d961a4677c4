package bench

import (
	"bytes"
	"io"
	"net"
	"net/url"
	"testing"
	"time"
)

// delayed returns the URL of a database behind a proxy on loopback, which adds
// a delay to each round trip until the benchmark ends. As on a network, what is
// sent without waiting for an answer is delayed only once.
func delayed(b *testing.B, database string, delay time.Duration) string {
	u, err := url.Parse(database)
	if err != nil {
		b.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { listener.Close() })
	go func(server string) {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, server, delay)
		}
	}(u.Host)
	u.Host = listener.Addr().String()
	return u.String()
}

// relay puts the whole delay on the way to the server, since each sleep may overshoot.
// If either side fails, the other sees its connection close.
func relay(client net.Conn, address string, delay time.Duration) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	line := delayLine{delay: delay, packets: make(chan packet, 1024)}
	go func() {
		defer close(line.packets)
		_, _ = io.Copy(line, client)
	}()
	go func() {
		defer server.Close()
		for p := range line.packets {
			time.Sleep(time.Until(p.arrival))
			_, _ = server.Write(p.data)
		}
	}()
	_, _ = io.Copy(client, server)
}

type packet struct {
	data    []byte
	arrival time.Time
}

type delayLine struct {
	delay   time.Duration
	packets chan packet
}

func (l delayLine) Write(data []byte) (int, error) {
	l.packets <- packet{bytes.Clone(data), time.Now().Add(l.delay)}
	return len(data), nil
}

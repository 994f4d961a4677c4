package main

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// A shop stands in for the payment provider, the mail service and the table of subscriptions. It prints what it does.
type shop struct {
	out io.Writer

	mu      sync.Mutex
	charges map[string]string // the customer, by idempotency key
	active  map[string]subscription
}

type subscription struct {
	order Order
	ends  time.Time
}

func newShop(out io.Writer) *shop {
	return &shop{out: out, charges: map[string]string{}, active: map[string]subscription{}}
}

func (s *shop) print(what ...string) error {
	_, err := fmt.Fprintln(s.out, strings.Join(what, " "))
	return err
}

// charge takes money once for each key, as payment providers do.
func (s *shop) charge(key, customer string) (Charge, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.charges[key] != "" {
		return Charge{ID: key}, nil
	}
	s.charges[key] = customer
	return Charge{ID: key}, s.print("charged", customer)
}

func (s *shop) refund(key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	customer := s.charges[key]
	if customer == "" {
		return nil
	}
	delete(s.charges, key)
	return s.print("refunded", customer)
}

func (s *shop) activate(order Order, ends time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	order.Trial = false
	s.active[order.Customer] = subscription{order, ends}
	return s.print("activated", order.Customer)
}

// expiring returns the orders that renew the subscriptions which end in the day before a time.
func (s *shop) expiring(before time.Time) (orders []Order) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range s.active {
		if sub.ends.Before(before) && !sub.ends.Before(before.Add(-day)) {
			orders = append(orders, sub.order)
		}
	}
	return orders
}

func (s *shop) mail(customer, subject string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.print("mailed", customer, subject)
}

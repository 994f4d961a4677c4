package webhook_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/subscriber/subscriber"
	"github.com/subscriber/subscriber/subscribertest"
	"github.com/subscriber/subscriber/webhook"
)

func ExampleNew() {
	const secret = "It's a Secret to Everybody"
	requests, mux := subscribertest.NewQueue("requests"), http.NewServeMux()

	hook, err := webhook.New(webhook.Config{Name: "github", Type: webhook.GitHub, Secret: secret, Client: subscriber.NewClient(requests)})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/hooks/github", hook)

	request := httptest.NewRequest(http.MethodPost, "/hooks/github", strings.NewReader("Hello, World!"))
	request.Header.Set("X-Hub-Signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17")
	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, request)
	fmt.Println(answer.Code)
	// Output: 202
}

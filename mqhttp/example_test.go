package mqhttp_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

// The page and the API, for those who have a token.
func ExampleHandler() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	b, err := mq.Open(filepath.Join(dir, "orders.db"), mq.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	const token = "from your configuration"
	mux := http.NewServeMux()
	mux.Handle("/mq/", http.StripPrefix("/mq", mqhttp.Handler(b, mqhttp.Options{Token: token, AllowChanges: true})))

	for _, given := range []string{"a guess", token} {
		request := httptest.NewRequest("POST", "/mq/api/topics/orders/messages", strings.NewReader(`{"messages": [{"body": "order 1"}]}`))
		request.Header.Set("Authorization", "Bearer "+given)
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, request)
		fmt.Println(response.Result().Status)
	}
	// Output:
	// 401 Unauthorized
	// 200 OK
}

// The application's own sessions decide who gets in.
func ExampleHandler_authorize() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	b, err := mq.Open(filepath.Join(dir, "orders.db"), mq.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	roles := map[string]string{"session-of-ada": "admin", "session-of-bob": "customer"}
	handler := mqhttp.Handler(b, mqhttp.Options{Authorize: func(r *http.Request) bool {
		session, err := r.Cookie("session")
		return err == nil && roles[session.Value] == "admin"
	}})

	for _, session := range []string{"session-of-bob", "session-of-ada"} {
		request := httptest.NewRequest("GET", "/api/overview", nil)
		request.Header.Set("Cookie", "session="+session)
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		fmt.Println(response.Result().Status)
	}
	// Output:
	// 403 Forbidden
	// 200 OK
}

package ops

import (
	"encoding/base64"
	"net/http"

	"github.com/subscriber/subscriber/internal/text"
)

// A notice tells the page after an action what the action did. It travels in a
// cookie, so it is shown once, by any replica, and no link can forge one.
const noticeCookie = "subscriber-notice"

func leaveNotice(w http.ResponseWriter, notice string) {
	encoded := base64.RawURLEncoding.EncodeToString([]byte(text.Shorten(notice, 1000)))
	http.SetCookie(w, &http.Cookie{Name: noticeCookie, Value: encoded, MaxAge: 60, HttpOnly: true, SameSite: http.SameSiteStrictMode})
}

func takeNotice(w http.ResponseWriter, r *http.Request) string {
	cookie, err := r.Cookie(noticeCookie)
	if err != nil || r.Header.Get("X-Refresh") != "" { // another tab's refresh must not use it up
		return ""
	}
	http.SetCookie(w, &http.Cookie{Name: noticeCookie, MaxAge: -1})
	notice, err := base64.RawURLEncoding.DecodeString(cookie.Value)
	if err != nil {
		return ""
	}
	return string(notice)
}

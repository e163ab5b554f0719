//! Password guesses are slowed by their source, and nobody else suffers.

use std::time::Duration;

use leveret::broker::definitions::access::Throttle;
use leveret::time::Moment;

const PASSWORD: &str = "right";

#[derive(Default)]
struct Logins {
    throttle: Throttle,
    now: Moment,
}

impl Logins {
    /// Returns how long the answer takes, or `None` if the password is not even checked.
    fn attempt(&mut self, source: &str, user: &str, password: &str) -> Option<Duration> {
        let (throttle, now) = (&mut self.throttle, self.now);
        let attempt = throttle.attempt(source.parse().unwrap(), user.as_ref(), password.as_ref());
        throttle.allows(attempt, now).then(|| {
            if password == PASSWORD {
                throttle.record_success(attempt, now);
                return Duration::ZERO;
            }
            throttle.record_failure(attempt, now);
            throttle.delay(attempt, now)
        })
    }

    fn lets_in(&mut self, source: &str, user: &str) -> bool {
        self.attempt(source, user, PASSWORD).is_some()
    }

    /// Returns how many of 1,000 guesses, all made at once, are checked.
    fn flood(&mut self, guess: impl Fn(u32) -> (String, String)) -> usize {
        let guesses = (0..1000).map(|number| (guess(number), number.to_string()));
        guesses.filter_map(|((source, user), it)| self.attempt(&source, &user, &it)).count()
    }
}

#[test]
fn a_guesser_who_waits_for_answers_is_slow_and_shuts_out_nobody_at_the_same_address() {
    let mut logins = Logins::default();
    for guess in 0..1000 {
        let delay = logins.attempt("127.0.0.1", "ann", &guess.to_string()).unwrap();
        assert_eq!(delay.is_zero(), guess < 8);
        assert!(logins.lets_in("127.0.0.1", "ann"));
        logins.now = logins.now + delay;
    }
    assert_eq!(logins.now.since(Moment(0)), Duration::from_secs(248));
}

#[test]
fn a_guesser_who_does_not_wait_is_no_longer_answered_and_locks_out_nobody_elsewhere() {
    let mut logins = Logins::default();
    assert_eq!(logins.flood(|_| ("192.0.2.1".into(), "ann".into())), 40);
    assert!(!logins.lets_in("192.0.2.1", "ann") && !logins.lets_in("::ffff:192.0.2.1", "ann"));
    assert!(logins.lets_in("192.0.2.2", "ann") && logins.lets_in("192.0.2.1", "bob"));
    logins.now = logins.now + Duration::from_millis(1);
    assert!(logins.lets_in("192.0.2.1", "ann"));
}

#[test]
fn guesses_at_many_names_are_limited_and_spare_those_who_have_logged_in_from_there() {
    let mut logins = Logins::default();
    assert!(logins.lets_in("192.0.2.1", "ann"));
    assert_eq!(logins.flood(|number| ("192.0.2.1".into(), format!("user{number}"))), 200);
    assert!(logins.lets_in("192.0.2.1", "ann"));
}

#[test]
fn changing_the_address_within_an_ipv6_prefix_does_not_help() {
    let flood = |address: fn(u32) -> String| {
        Logins::default().flood(|number| (address(number), "ann".into()))
    };
    assert_eq!(flood(|number| format!("2001:db8::{number:x}")), 40);
    assert_eq!(flood(|number| format!("2001:db8:0:{number:x}::1")), 200);
}

#[test]
fn a_client_that_repeats_an_outdated_password_holds_up_nobody() {
    let mut logins = Logins::default();
    for _ in 0..1000 {
        assert_eq!(logins.attempt("127.0.0.1", "ann", "outdated"), Some(Duration::ZERO));
    }
    assert!(logins.lets_in("127.0.0.1", "ann"));
}

#[test]
fn filling_the_table_from_other_addresses_does_not_clear_a_penalty() {
    let mut logins = Logins::default();
    logins.flood(|_| ("192.0.2.1".into(), "ann".into()));
    for number in 0..5000 {
        logins.attempt(&format!("2001:db8:{number:x}::1"), "ann", "wrong");
    }
    assert!(!logins.lets_in("192.0.2.1", "ann"));
}

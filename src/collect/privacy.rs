//! Masks what looks secret in a command line, since traces end up as public artifacts.

use regex_lite::{Captures, Regex};
use std::sync::LazyLock;

const MASK: &str = "***";
/// A name with one of these words in it announces a secret,
const SECRET_WORDS: [&str; 14] = [
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "creds",
    "key",
    "pass",
    "pat",
    "pw",
    "pwd",
    "sig",
    "signature",
];
/// as does one with a word that ends so,
const SECRET_ENDINGS: [&str; 8] =
    ["password", "passwd", "passphrase", "secret", "secrets", "token", "apikey", "accesskey"];
/// unless it only says where the secret is kept.
const PLACE_WORDS: [&str; 4] = ["file", "path", "dir", "stdin"];
/// Programs for which a bare `-p` or `-a` is a password.
const SHORT_FLAGS: [(&str, &str); 7] = [
    ("mysql", "-p"),
    ("mariadb", "-p"),
    ("sshpass", "-p"),
    ("login", "-p"),
    ("mongo", "-p"),
    ("7z", "-p"),
    ("redis-cli", "-a"),
];

fn is_secret(name: &str) -> bool {
    let mut spaced = String::new();
    for (letter, before) in name.chars().zip(" ".chars().chain(name.chars())) {
        spaced.extend((letter.is_uppercase() && before.is_lowercase()).then_some(' '));
        spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    let words = || spaced.split_whitespace().map(|word| word.trim_end_matches(|last: char| last.is_ascii_digit()));
    let secret =
        |word: &str| SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending));
    words().any(secret) && !words().next_back().is_some_and(|last| PLACE_WORDS.contains(&last))
}

/// Masks secrets anywhere in one argument, which may be a URL, JSON, a header or a whole shell script.
pub fn mask_text(text: &str) -> String {
    const VALUE: &str = r#"(?:"(?:[^"\\]|\\.)*"?|'[^']*'?|(?:[^\s"'&;|\\]|\\.)+)+"#;
    static PATTERNS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
        [
            r#"(?P<keep>://)[^/\s"']*(?P<tail>@)"#,
            r#"(?i)(?P<keep>\b(?:bearer|basic) +|\b(?:authorization|cookie): *)[^"'\n]+"#,
            r"\b(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|hf_|xox[abprs]-|AKIA|ASIA|AIza|eyJ|pypi-|npm_)[\w.-]{16,}",
            r#"(?P<keep>(?:^|\s)(?:-u|-U|--user|--proxy-user)[ =]*["']?[^\s:"']+:)[^\s"']*[^\s\d"'][^\s"']*"#,
            r#"(?:([\w.-]+)\\?["']?\s*[=:]|(?:^|\s)(--?[A-Za-z][\w.-]*)\s)\s*"#,
            &format!("^{VALUE}"),
        ]
        .map(|source| Regex::new(source).expect("the patterns are valid"))
    });
    // Nearly every argument is a plain flag or path, and the patterns are slow.
    if !text.contains([':', '=', ' ', '\t', '\n'])
        && (text.len() < 18 || text.starts_with(['/', '.']) || text.starts_with("-I"))
    {
        return text.to_owned();
    }
    let [shapes @ .., name, value] = &*PATTERNS;
    let mut text = text.to_owned();
    for shape in shapes {
        text = shape.replace_all(&text, format!("${{keep}}{MASK}${{tail}}")).into_owned();
    }
    let (mut masked, mut done, mut from) = (String::new(), 0, 0);
    while let Some(found) = name.captures_at(&text, from) {
        let (word, end) = (
            |found: &Captures| found.get(1).or(found.get(2)).map_or(0..0, |word| word.range()),
            found.get(0).map_or(text.len(), |all| all.end()),
        );
        let word = word(&found);
        // The space after a flag may be the one before the next.
        from = word.end;
        if let Some(secret) = is_secret(&text[word]).then(|| value.find(&text[end..])).flatten() {
            masked.extend([&text[done..end], MASK]);
            (done, from) = (end + secret.end(), end + secret.end());
        }
    }
    masked + &text[done..]
}

/// The command as it may be stored: masked, or with `keep_arguments` off, the program alone.
pub fn mask(command: &[String], keep_arguments: bool) -> Vec<String> {
    // A program may have written its arguments into its own name.
    let program = command.first().and_then(|first| first.split(" -").next()?.split(": ").next());
    let words =
        if keep_arguments { command.iter().map(String::as_str).collect() } else { Vec::from_iter(program) }.into_iter();
    let mut before = "";
    let each = words.map(|word| {
        let before = std::mem::replace(&mut before, word);
        let name = word.split_once('=').map(|(name, _)| name).filter(|name| !name.contains([' ', '/', '?', '{']));
        let after_secret_flag = before.starts_with('-') && !before.contains(['=', ' ', '/']) && is_secret(before);
        match name {
            _ if after_secret_flag && !word.starts_with("--") => MASK.into(),
            Some(name) if is_secret(name) => format!("{name}={MASK}"),
            _ if matches!(before, "-u" | "-U" | "--user" | "--proxy-user") => {
                mask_text(&format!("-u {word}")).split_off(3)
            }
            _ => mask_short_flags(mask_text(word).split(' ').map(str::to_owned)).join(" "),
        }
    });
    mask_short_flags(each)
}

/// Serves for the arguments of a command, and for the words of a script.
fn mask_short_flags(words: impl Iterator<Item = String>) -> Vec<String> {
    let (mut flag, mut hide_next): (Option<&str>, bool) = (None, false);
    let each = words.map(|word| {
        let hidden = std::mem::replace(&mut hide_next, flag == Some(&word));
        let program = word.rsplit('/').next().filter(|name| !name.contains(['.', ' '])).unwrap_or("");
        flag = SHORT_FLAGS.iter().find(|(name, _)| program.starts_with(name)).map(|(_, flag)| *flag).or(flag);
        match flag.filter(|flag| word.starts_with(flag) && word != *flag) {
            _ if hidden => MASK.into(),
            Some(flag) => format!("{flag}{MASK}"),
            None => word,
        }
    });
    each.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(command: &[&str]) -> Vec<String> {
        mask(&command.iter().map(|word| word.to_string()).collect::<Vec<_>>(), true)
    }

    #[test]
    fn secrets_go_in_every_usual_spelling() {
        for command in [
            &["app", "--api-key", "hunter2"][..],
            &["app", "--apiKey=hunter2 and hunter2"],
            &["app", "-password", "-hunter2"],
            &["env", "AWS_SECRET_ACCESS_KEY=hunter2", "PGPASSWORD=hunter2", "app"],
            &["java", "-Ddb.password=hunter2"],
            &["python", "train.py", "wandb.api_key=hunter2", "--hf_token", "hunter2"],
            &["git", "clone", "https://me:hunter2@host/repo", "https://hunter2@host/x", "pg://me:p@hunter2@host"],
            &["curl", "https://host/x?a=1&access_token=hunter2&sig=hunter2"],
            &["curl", "-H", "Authorization: token hunter2", "-H", "X-Api-Key: hunter2", "-u", "me:hunter2"],
            &["app", r#"{"user": "me", "password": "my hunter2"}"#],
            &["app", "--db=host=x password=hunter2"],
            &["sh", "-c", "A=1 TOKEN='my hunter2' app -v --secret \"a hunter2\" --key hunter2; mysql -phunter2"],
            &["mysql", "-uroot", "-phunter2"],
            &["docker", "login", "-p", "hunter2"],
            &["app", "ghp_hunter2hunter2hunter2"],
        ] {
            let result = masked(command);
            assert!(!result.concat().contains("hunter2") && result.len() == command.len(), "{result:?}");
        }
    }

    #[test]
    fn ordinary_arguments_stay() {
        for command in [
            &["python", "run.py", "--max-tokens", "100", "--tokenizer=gpt2", "--key-file", "id.pem", "--author", "me"]
                [..],
            &["g++", "-O2", "-std=c++17", "-DKEYBOARD=1", "-fsigned-char", "key.cpp", "-o", "/tmp/pass/a.out"],
            &["sh", "-c", "mkdir -p out && curl https://host:8080/a?b=c"],
            &["docker", "run", "-u", "1000:1000", "-p", "80:80"],
        ] {
            assert_eq!(masked(command), command);
        }
        assert_eq!(masked(&["sh", "-c", "app --token x --size 3"])[2], "app --token *** --size 3");
    }

    #[test]
    fn fuzzed_arguments_are_masked_without_a_panic_and_for_good() {
        let mut random = fastrand::Rng::with_seed(4);
        let pieces = ["--", "-u", "key", "=", ":", " ", "'", "\"", "\\", "é", "://", "@", "x", "mysql", "-p", "\n"];
        for _ in 0..5000 {
            let mut word = || (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
            let command = [word(), word(), "--password=hunter2".into()];
            assert!(!mask(&command, true).concat().contains("hunter2"), "{command:?}");
        }
    }
}

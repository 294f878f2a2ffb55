use std::fmt;

use crate::trace::record;

pub enum Token {
    Number(f64),
    Word(String),
    End,
}

pub struct Lexer {
    words: Vec<String>,
    position: usize,
}

impl Lexer {
    /// The next token, or `End` for ever after the last.
    pub fn next(&mut self) -> Token {
        let index = self.position;
        record(index);
        self.position += 1;
        self.words.get(index).map_or(Token::End, |word| classify(word))
    }
}

impl fmt::Display for Lexer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.words.join(" "))
    }
}

fn classify(word: &str) -> Token {
    let number = word.parse::<f64>();
    match number {
        Ok(value) => Token::Number(value),
        Err(_) => Token::Word(word.to_owned()),
    }
}

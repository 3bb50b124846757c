//! A mistake in the command line or the pipeline file, shown with its line.

use std::fmt;

/// Longer lines are cut, so that a generated file does not fill the terminal.
const SHOWN_CHARACTERS: usize = 200;

/// The user's mistake, as opposed to a stage's failure: the command exits with status 2.
#[derive(Debug)]
pub struct Problem {
    pub message: String,
    pub place: Option<Place>,
    pub help: Option<String>,
}

#[derive(Debug)]
pub enum Place {
    Line { file: String, line: usize, column: usize, text: String },
    Argument(String),
}

impl Place {
    pub fn at(file: &str, text: &str, offset: usize) -> Place {
        let before = &text[..text.floor_char_boundary(offset)];
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Place::Line {
            file: file.into(),
            line: before.matches('\n').count() + 1,
            column: before[start..].chars().count() + 1,
            text: text[start..].lines().next().unwrap_or_default().chars().take(SHOWN_CHARACTERS).collect(),
        }
    }
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Problem {
        Problem { message: message.into(), place: None, help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Problem {
        Problem { help: Some(help.into()), ..self }
    }

    /// Points to the known name nearest to a wrong one, and lists the names if none is near.
    pub fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Problem {
        let known: Vec<&str> = known.into_iter().collect();
        let wrong: String = wrong.to_lowercase().chars().take(SHOWN_CHARACTERS).collect();
        let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&wrong, &name.to_lowercase());
        let Some(nearest) = known.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) else { return self };
        if likeness(nearest) >= 0.5 || known.len() > 40 {
            self.help(format!("did you mean `{nearest}`?"))
        } else {
            self.help(format!("expected one of `{}`", known.join("`, `")))
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.message)?;
        let mut margin = 2;
        match &self.place {
            Some(Place::Line { file, line, column, text }) => {
                margin = margin.max(line.to_string().len());
                write!(f, "\n{:margin$}┌─ {file}:{line}:{column}\n{line:margin$}│ {text}", "")?;
            }
            Some(Place::Argument(argument)) => write!(f, "\n  ┌─ the command line\n  │ {argument}")?,
            None => {}
        }
        self.help.iter().try_for_each(|help| write!(f, "\n{:margin$}= {help}", ""))
    }
}

impl std::error::Error for Problem {}

//! The `download` kind: one file from the web, resumed where it broke off and checked against its digest.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use md5::Digest;
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderName, IF_RANGE, LAST_MODIFIED, RANGE, TRANSFER_ENCODING};
use reqwest::{Client, StatusCode, Url};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::require;
use crate::engine::{Invalid, Job, Kind};

/// Attempts in a row that bring nothing new.
const MOST_FAILURES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// Fetches one file over HTTP or HTTPS.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Download {
    url: String,
    /// What the file is called in the result, perhaps with folders. By default the end of `url`.
    name: Option<String>,
    /// The digest that it must have. Without one, the run's summary gives the SHA-256 to put here.
    sha256: Option<String>,
    md5: Option<String>,
}

/// How an attempt ended, if another may help.
enum Attempt {
    Complete,
    Broken(anyhow::Error),
}

impl Kind for Download {
    const NAME: &str = "download";
    const PRODUCES: &str = "files";
    const EXTERNAL: bool = true;

    fn check(&self, _needs: &[&str]) -> Result<(), Invalid> {
        let url = Url::parse(&self.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        require("url", url.is_some(), "must start with http:// or https://")?;
        let private = url.is_some_and(|url| url.password().is_some() || !url.username().is_empty());
        require("url", !private, "cannot hold a login, which would be kept in the cache and in run records")?;
        let within = Path::new(self.name()).components().all(|part| matches!(part, Component::Normal(_)));
        require("name", within && !self.name().is_empty(), "must be a relative path with no `..`, such as data.h5")?;
        for (key, digest, length) in [("sha256", &self.sha256, 64), ("md5", &self.md5, 32)] {
            let is_hex = |text: &String| text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit());
            require(key, digest.as_ref().is_none_or(is_hex), format_args!("must be {length} hexadecimal digits"))?;
        }
        Ok(())
    }

    fn run(&self, job: &Job) -> Result<()> {
        let part = self.checked(job)?;
        let target = job.out().join(self.name());
        fs::create_dir_all(target.with_file_name(""))?;
        Ok(fs::rename(part, target)?)
    }
}

impl Download {
    pub(super) fn pinned(url: String, sha256: &str) -> Self {
        Self { url, name: None, sha256: Some(sha256.to_owned()), md5: None }
    }

    /// Fetches the file into the stage's checkpoint folder, and checks it.
    pub(super) fn checked(&self, job: &Job) -> Result<PathBuf> {
        let part = job.checkpoint_dir().join("part");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.fetch(job, &part)).with_context(|| format!("cannot download {}", self.url))?;

        job.set_message("checking");
        let [sha256, md5] = digests(&part, self.md5.is_some(), job)?;
        for (key, expected, found) in [("sha256", &self.sha256, &sha256), ("md5", &self.md5, &md5)] {
            if let Some(expected) = expected.as_ref().filter(|expected| !expected.eq_ignore_ascii_case(found)) {
                let bytes = part.metadata()?.len();
                fs::remove_file(&part)?;
                bail!("the {bytes} bytes from {} have the {key} {found}, not {expected}, and were dropped", self.url);
            }
        }
        if !self.is_pinned() {
            job.summary(format!("{} was not checked; to pin it, set sha256 = \"{sha256}\"", self.name()));
        }
        Ok(part)
    }

    fn name(&self) -> &str {
        let end = || self.url.split(['?', '#']).next()?.rsplit('/').next();
        self.name.as_deref().or_else(end).unwrap_or_default()
    }

    fn is_pinned(&self) -> bool {
        self.sha256.is_some() || self.md5.is_some()
    }

    async fn fetch(&self, job: &Job<'_>, part: &Path) -> Result<()> {
        let client = Client::builder().user_agent(concat!("flowtune/", env!("CARGO_PKG_VERSION"))).build()?;
        let (mut failures, mut most) = (0, length(part));
        while let Attempt::Broken(error) = self.attempt(&client, job, part).await? {
            ensure!(!job.interrupted(), "interrupted");
            failures = if length(part) > most { 1 } else { failures + 1 };
            most = most.max(length(part));
            ensure!(failures < MOST_FAILURES, "{error:#}; the next run goes on from byte {}", length(part));
            job.log(format!("at byte {}: {error:#}", length(part)));
            tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(failures - 1)).await;
        }
        Ok(())
    }

    async fn attempt(&self, client: &Client, job: &Job<'_>, part: &Path) -> Result<Attempt> {
        // The server's word for the version that the part came from. Without it or a digest, two could be spliced.
        let version_file = part.with_file_name("version");
        let version = fs::read_to_string(&version_file).ok().filter(|version| !version.is_empty());
        let mut position = if version.is_some() || self.is_pinned() { length(part) } else { 0 };
        let mut request = client.get(&self.url);
        if position > 0 {
            request = request.header(RANGE, format!("bytes={position}-"));
            request = version.into_iter().fold(request, |request, version| request.header(IF_RANGE, version));
        }
        let mut response = match patiently(job, request.send()).await {
            Ok(response) => response,
            Err(error) => return Ok(Attempt::Broken(error)),
        };
        let header = |name: HeaderName| response.headers().get(name).and_then(|value| value.to_str().ok());
        let (status, range) = (response.status(), header(CONTENT_RANGE).unwrap_or_default());
        let total = match status {
            StatusCode::OK => {
                File::create(part)?;
                position = 0;
                let version = header(ETAG).filter(|tag| !tag.starts_with("W/")).or(header(LAST_MODIFIED));
                fs::write(version_file, version.unwrap_or_default())?;
                response.content_length()
            }
            StatusCode::PARTIAL_CONTENT if range.starts_with(&format!("bytes {position}-")) => {
                range.rsplit('/').next().and_then(|total| total.parse().ok())
            }
            StatusCode::RANGE_NOT_SATISFIABLE if range == format!("bytes */{position}") => {
                return Ok(Attempt::Complete);
            }
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if position > 0 => {
                File::create(part)?;
                return Ok(Attempt::Broken(anyhow!("the server cannot go on from byte {position}")));
            }
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                return Ok(Attempt::Broken(anyhow!("the server answers {status}")));
            }
            _ => bail!("the server answers {status}"),
        };
        let marks_its_end =
            total.is_some() || header(TRANSFER_ENCODING).is_some() || response.version() >= reqwest::Version::HTTP_2;
        ensure!(
            marks_its_end || self.is_pinned(),
            "the server gives no length, so half a file would pass: set `sha256`"
        );

        total.into_iter().for_each(|total| job.set_total(total));
        let mut file = File::options().append(true).create(true).open(part)?;
        loop {
            job.set_position(position);
            job.set_message(bytesize::ByteSize(position).display().si().to_string());
            match patiently(job, response.chunk()).await {
                Ok(Some(bytes)) => {
                    file.write_all(&bytes).with_context(|| format!("cannot write {}", part.display()))?;
                    position += bytes.len() as u64;
                }
                Ok(None) if total.is_none_or(|total| total == position) => return Ok(Attempt::Complete),
                Ok(None) => return Ok(Attempt::Broken(anyhow!("the server sent only a part"))),
                Err(error) => return Ok(Attempt::Broken(error)),
            }
        }
    }
}

/// Waits for the server, but not past Ctrl-C or a long silence.
async fn patiently<T>(job: &Job<'_>, answer: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
    let (mut answer, start) = (std::pin::pin!(answer), Instant::now());
    loop {
        ensure!(!job.interrupted(), "interrupted");
        ensure!(start.elapsed() < LONGEST_SILENCE, "the server was silent for {LONGEST_SILENCE:?}");
        if let Ok(answer) = tokio::time::timeout(Duration::from_millis(100), &mut answer).await {
            return Ok(answer.map_err(reqwest::Error::without_url)?);
        }
    }
}

fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

/// The SHA-256 of what is on the disk and, if wanted, its MD5.
pub(super) fn digests(path: &Path, with_md5: bool, job: &Job) -> Result<[String; 2]> {
    let (mut sha256, mut md5) = (ring::digest::Context::new(&ring::digest::SHA256), md5::Md5::new());
    let (file, mut piece) = (File::open(path)?, Vec::new());
    while (&file).take(1 << 20).read_to_end(&mut piece)? > 0 {
        ensure!(!job.interrupted(), "interrupted");
        sha256.update(&piece);
        md5.update(if with_md5 { &piece[..] } else { &[] });
        piece.clear();
    }
    Ok([sha256.finish().as_ref(), &md5.finalize()[..]]
        .map(|bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect()))
}

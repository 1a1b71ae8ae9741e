//! Lists a bucket that may hold keys which are not valid object_store paths, such as `notes//readme.txt`.
//!
//! object_store fails a whole page if it contains such a key. So the page size is halved until the key is alone on its
//! page, and the listing continues after that key.

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::ListResult;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::{Error as PathError, Path};

use super::Folder;
use crate::Result;
use crate::backend::describe;

/// The largest page that S3 returns.
const PAGE_SIZE: usize = 1000;

pub(super) enum Depth {
    Recursive,
    OneLevel,
}

impl Folder {
    /// Lists a folder page by page. Returns `None` if the store's client does not support that.
    pub(super) fn pages(&self, folder: &Path, depth: Depth) -> Option<BoxStream<'_, Result<ListResult>>> {
        let client = self.store.home().paged_client.as_deref()?;
        let prefix: String = self.in_client(folder).parts().map(|part| format!("{}/", part.as_ref())).collect();
        let delimiter = matches!(depth, Depth::OneLevel).then_some("/".into());
        let first = PaginatedListOptions { delimiter, ..PaginatedListOptions::default() };
        let pages = stream::try_unfold((prefix, Some(first)), move |(prefix, request)| async move {
            let Some(request) = request else { return Ok(None) };
            let (page, next) = self.page(client, &prefix, request).await?;
            Ok(Some((page, (prefix, next))))
        });
        Some(pages.boxed())
    }

    /// Fetches a page, and returns it with the request for the next one.
    async fn page(
        &self,
        client: &dyn PaginatedListStore,
        prefix: &str,
        mut request: PaginatedListOptions,
    ) -> Result<(ListResult, Option<PaginatedListOptions>)> {
        let timeouts = self.store.timeouts();
        let action = self.listing();
        loop {
            let size = request.max_keys.unwrap_or(PAGE_SIZE);
            let answer =
                timeouts.response(&action, async { Ok(client.list_paginated(Some(prefix), request.clone()).await) });
            let error = match answer.await? {
                Ok(page) => {
                    request.max_keys = Some(size * 2).filter(|size| *size < PAGE_SIZE);
                    let next = page.page_token.map(|token| PaginatedListOptions { page_token: Some(token), ..request });
                    return Ok((page.result, next));
                }
                Err(error) => error,
            };
            // The offset must advance. A server that ignores it would return the same key forever.
            match offset_after_bad_key(&error).filter(|offset| Some(offset) > request.offset.as_ref()) {
                Some(_) if size > 1 => request.max_keys = Some(size / 2),
                Some(offset) => (request.offset, request.page_token) = (Some(offset), None),
                None => return Err(describe(action, &error)),
            }
        }
    }
}

fn offset_after_bad_key(error: &object_store::Error) -> Option<String> {
    let object_store::Error::InvalidPath { source } = error else { return None };
    let (PathError::EmptySegment { path } | PathError::BadSegment { path, .. }) = source else { return None };
    // Every key below a bad folder is bad too.
    Some(if path.ends_with('/') { format!("{path}{}", char::MAX) } else { path.clone() })
}

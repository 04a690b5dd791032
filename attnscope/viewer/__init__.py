"""The Streamlit app. A page is a module with `show(view)`, listed in `app.PAGES`."""
